//! Compares tables.
