//! What is the process doing?
