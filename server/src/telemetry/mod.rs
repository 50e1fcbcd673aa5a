//! What is the process doing?

pub mod resources;
