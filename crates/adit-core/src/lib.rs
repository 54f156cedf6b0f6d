//! What all of adit's crates share.
