#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod captured;
mod delivery;
mod habits;
mod old_agents;
mod peer;
