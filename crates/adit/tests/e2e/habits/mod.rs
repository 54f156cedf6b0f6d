//! adit against the harsh habits of Session Manager, its agent and the instances that it runs on.

mod controls;
mod documents;
