//! adit against the harsh habits of Session Manager, its agent and the instances that it runs on.

mod controls;
mod documents;
mod first_sessions;
mod repeated_frames;
mod run_command;
mod sockets;
mod tunnels;
mod userlands;
