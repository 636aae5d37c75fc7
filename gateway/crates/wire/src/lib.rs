//! RoCE, CM and tunnel formats.
