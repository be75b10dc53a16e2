//! Many machines.
