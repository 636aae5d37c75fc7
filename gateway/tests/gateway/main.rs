//! The gateway as its users meet it: its commands, its config files and its API. Needs no privilege.

mod access;
mod changes;
mod commands;
mod config_errors;
mod config_files;
mod demo;
mod hosts;
mod pairing;
mod rotation;
mod site;
mod strangers;
mod telemetry;
mod tools;
mod workers;
