//! Prints a comparison.
