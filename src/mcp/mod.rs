//! The Model Context Protocol, over the local socket and over HTTP.

mod handler;
mod http;
mod lines;
mod prompts;
mod resources;
mod socket;

pub use http::Endpoint;
pub use socket::{Hello, WELCOME, serve_connection};
