//! Creates a device's objects and takes its QPs to the ready state.

use std::net::IpAddr;
use std::ptr;

use anyhow::Result;
use farqp_verify::{Endpoint, QpOptions, Shape};
use ibverbs_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use ibverbs_sys::{self as sys, ibv_access_flags as Access, ibv_qp_attr, ibv_qp_attr_mask as Mask};

use super::Nic;
use super::handle::{Handle, check};
use super::inventory::{MTU_UNIT, open_device, ports};
use crate::host::port;

const ACCESS: u32 = Access::IBV_ACCESS_LOCAL_WRITE.0
    | Access::IBV_ACCESS_REMOTE_WRITE.0
    | Access::IBV_ACCESS_REMOTE_READ.0
    | Access::IBV_ACCESS_REMOTE_ATOMIC.0;
/// The code for 2.56 ms: receive buffers come back as soon as the responder has read them.
const RNR_TIMER: u8 = 16;
const RNR_RETRY_FOREVER: u8 = 7;

pub fn open(address: IpAddr, shape: Shape) -> Result<(Nic, Endpoint)> {
    let ports = ports(None)?;
    let (port, gid) = port::find(&ports, address)?;
    let gid_index = gid.index.try_into()?;
    let context = open_device(&port.device)?;
    let mut memory = vec![0; shape.memory_bytes];
    // SAFETY: each constructor gets live objects and is paired with its destructor. Locals drop in reverse
    // order and `Nic` in field order, so in both nothing outlives what it depends on.
    let nic = unsafe {
        let raw = context.as_ptr();
        let domain =
            Handle::new(sys::ibv_alloc_pd(raw), sys::ibv_dealloc_pd, "allocate a protection domain")?;
        let channel = sys::ibv_create_comp_channel(raw);
        let channel = Handle::new(channel, sys::ibv_destroy_comp_channel, "create a completion channel")?;
        let cq = sys::ibv_create_cq(
            raw,
            (shape.qps * shape.depth.max(shape.send_depth)) as i32,
            ptr::null_mut(),
            channel.as_ptr(),
            0,
        );
        let cq = Handle::new(cq, sys::ibv_destroy_cq, "create a CQ for --qps times --depth entries")?;
        let region =
            sys::ibv_reg_mr(domain.as_ptr(), memory.as_mut_ptr().cast(), memory.len(), ACCESS as i32);
        let action = format!("register {} KiB of memory (see `ulimit -l`)", memory.len() >> 10);
        let region = Handle::new(region, sys::ibv_dereg_mr, &action)?;
        let create_qp = |_| {
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: cq.as_ptr(),
                recv_cq: cq.as_ptr(),
                cap: sys::ibv_qp_cap {
                    max_send_wr: shape.send_depth as u32,
                    max_recv_wr: shape.depth as u32,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: sys::ibv_qp_type::IBV_QPT_RC,
                ..Default::default()
            };
            Handle::new(
                sys::ibv_create_qp(domain.as_ptr(), &mut attributes),
                sys::ibv_destroy_qp,
                "create a QP",
            )
        };
        let qps = (0..shape.qps).map(create_qp).collect::<Result<_>>()?;
        Nic {
            qps,
            region,
            memory,
            cq,
            channel,
            _domain: domain,
            context,
            port: port.number,
            gid_index,
            peer_region: 0,
            peer_rkey: 0,
        }
    };
    let endpoint = Endpoint {
        address,
        qpns: nic.qps.iter().map(|qp| qp.get().qp_num).collect(),
        mtu: port.roce_mtu as usize,
        region_address: nic.memory.as_ptr() as u64,
        rkey: nic.region.get().rkey,
    };
    Ok((nic, endpoint))
}

pub fn connect(
    qp: &Handle<sys::ibv_qp>,
    (port_num, sgid_index): (u8, u8),
    (peer, peer_qpn): (IpAddr, u32),
    mtu: usize,
    options: &QpOptions,
) -> Result<()> {
    let route = sys::ibv_global_route {
        dgid: sys::ibv_gid { raw: gid_of(peer) },
        sgid_index,
        hop_limit: 64,
        ..Default::default()
    };
    let attributes = ibv_qp_attr {
        port_num,
        qp_access_flags: ACCESS,
        ah_attr: sys::ibv_ah_attr { grh: route, is_global: 1, port_num, ..Default::default() },
        path_mtu: (mtu as u32 / MTU_UNIT).ilog2(),
        dest_qp_num: peer_qpn,
        rq_psn: options.psn,
        sq_psn: options.psn,
        max_dest_rd_atomic: options.depth,
        max_rd_atomic: options.depth,
        min_rnr_timer: RNR_TIMER,
        rnr_retry: RNR_RETRY_FOREVER,
        timeout: options.timeout,
        retry_cnt: options.retry,
        ..Default::default()
    };
    let receiving = Mask::IBV_QP_AV
        | Mask::IBV_QP_PATH_MTU
        | Mask::IBV_QP_DEST_QPN
        | Mask::IBV_QP_RQ_PSN
        | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
        | Mask::IBV_QP_MIN_RNR_TIMER;
    let sending = Mask::IBV_QP_SQ_PSN
        | Mask::IBV_QP_TIMEOUT
        | Mask::IBV_QP_RETRY_CNT
        | Mask::IBV_QP_RNR_RETRY
        | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
    for (qp_state, mask, action) in [
        (
            IBV_QPS_INIT,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            "initialise a QP",
        ),
        (
            IBV_QPS_RTR,
            receiving,
            &format!("connect a QP to {peer} (check the route, and --depth against the NIC)"),
        ),
        (IBV_QPS_RTS, sending, "make a QP ready to send"),
    ] {
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the QP is live.
        check(
            unsafe { sys::ibv_modify_qp(qp.as_ptr(), &mut ibv_qp_attr { qp_state, ..attributes }, mask) },
            action,
        )?;
    }
    Ok(())
}

fn gid_of(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}
