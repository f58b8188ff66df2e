//! Which content git's history vouches for, and what happens when a protected write fails.
