//! The real client against a TLS mock under the API's own name.
