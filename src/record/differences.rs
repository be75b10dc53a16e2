//! What differed between two runs.
