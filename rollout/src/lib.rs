//! Version planning.
