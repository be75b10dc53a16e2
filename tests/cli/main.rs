//! Tests of the `pipe` program, one module for each feature, linked into one binary.

mod bad_input;
mod bundle;
mod compare;
mod containers;
mod corpus;
mod evidence;
mod examples;
mod extraction;
mod fleet;
mod gates;
mod git;
mod language;
mod new;
mod pin;
mod records;
mod report;
mod reproduce;
mod rivals;
mod running;
mod sandbox;
mod snapshots;
mod stopping;
mod store;
mod suite;
mod terminal;
