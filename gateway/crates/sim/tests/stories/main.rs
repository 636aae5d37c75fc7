//! Every simulated story, in one binary so that it is linked once.

mod operations;
mod plain;
mod random;
mod rc;
mod wan;
