//! A file with several names.
