//! Black-box tests of the real binary, one file per promise.

mod access;
mod audit_integrity;
mod audit_policy;
mod bad_input;
mod binary;
mod commands;
mod configuration;
mod demo;
mod documentation;
mod farm;
mod history;
mod incidents;
mod isolation;
mod leases;
mod lines;
mod mcp;
mod people;
mod phone_apps;
mod phones;
mod ports;
mod reach;
mod secrets;
mod support;
mod waits;
mod writes;
