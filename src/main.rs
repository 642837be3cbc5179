//! The front ends. They only translate: every call goes through `gate` to a tool in `tools`, and on to the actors.

mod broker;
mod cli;
mod cluster;
mod config;
mod demo;
mod export;
mod files;
mod gate;
mod http;
mod mcp;
mod prometheus;
mod state_dir;
mod tasks;
mod tokens;
mod tools;
mod webhooks;

fn main() -> std::process::ExitCode {
    cli::main()
}
