//! One call delays no other, and signals change no result.
