//! Judges how much memory programs may register.

use farqp_client::Check;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The kernel's default since 5.16. Under less, even perftest's larger sizes fail.
const LEAST_BYTES: u64 = 8 << 20;
/// NCCL and UCX register whole buffers of the application's.
const AMPLE_BYTES: u64 = 1 << 30;

pub fn check() -> Check {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    judge(getrlimit(Resource::Memlock).current, is_exempt)
}

fn judge(limit: Option<u64>, is_exempt: bool) -> Check {
    let Some(bytes) = limit else { return Check::ok("memlock", "unlimited") };
    let is = format!("programs may lock {} KiB", bytes >> 10);
    let judge = match bytes {
        ..LEAST_BYTES => Check::error,
        AMPLE_BYTES.. => return Check::ok("memlock", is),
        _ if is_exempt => {
            return Check::ok("memlock", format!("{is}, but this user has CAP_IPC_LOCK and no limit"));
        }
        _ => Check::warning,
    };
    let message = format!(
        "{is}, too little for NCCL, UCX or SPDK without CAP_IPC_LOCK; give a service `LimitMEMLOCK=infinity` and a \
         container `--ulimit memlock=-1`, or log in again after this"
    );
    let fix = Some("echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf".into());
    Check { fix, ..judge("memlock", message) }
}

#[cfg(test)]
mod tests {
    use farqp_client::Verdict::*;

    use super::*;

    #[test]
    fn the_kernels_default_is_no_fault() {
        let verdicts = |limit| [false, true].map(|is_exempt| judge(limit, is_exempt).verdict);
        assert_eq!(verdicts(Some(64 << 10)), [Error, Error]);
        assert_eq!(verdicts(Some(8 << 20)), [Warning, Ok]);
        assert_eq!([verdicts(Some(2 << 30)), verdicts(None)], [[Ok; 2]; 2]);
    }
}
