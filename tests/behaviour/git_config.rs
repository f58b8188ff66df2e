//! git's configuration: includes, extensions and hook folders.
