//! Every simulated story, in one binary so that it is linked once.

mod plain;
mod random;
mod rc;
mod wan;
