//! One HTML page of what happened.
