//! Nothing that a run made for itself outlives it, however it ends.
