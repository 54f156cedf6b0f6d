//! Copies as a sync: what they skip, delete and leave alone, and how they come through faults.

mod faults;
mod large;
mod places;
mod property;
mod rig;
mod trees;
