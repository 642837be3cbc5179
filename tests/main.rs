//! Black-box tests of the real binary, one file per promise.

mod access;
mod audit_integrity;
mod audit_policy;
mod bad_input;
mod configuration;
mod demo;
mod documentation;
mod history;
mod isolation;
mod mcp;
mod phones;
mod ports;
mod secrets;
mod support;
mod waits;
mod writes;
