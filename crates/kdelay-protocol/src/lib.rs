//! The record headers that kdelay reads and writes.
