//! Tests of the `pipe` program, one module for each feature, linked into one binary.

mod bundle;
mod compare;
mod corpus;
mod examples;
mod fleet;
mod gates;
mod new;
mod pin;
mod report;
mod reproduce;
mod sandbox;
mod suite;
