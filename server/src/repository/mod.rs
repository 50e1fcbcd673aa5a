//! What does storage hold, and how does a version get onto local disk?
