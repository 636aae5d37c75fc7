//! Creates a device's objects and takes its QPs to the ready state.

use std::ffi::CStr;
use std::net::IpAddr;
use std::ptr;

use anyhow::{Context, Result, ensure};
use farqp_verify::{Endpoint, QpOptions, Shape};
use ibverbs_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use ibverbs_sys::{self as sys, ibv_access_flags as Access, ibv_qp_attr, ibv_qp_attr_mask as Mask};

use super::Nic;
use super::handle::{Handle, check};
use crate::port::{self, Port};

const ACCESS: u32 = Access::IBV_ACCESS_LOCAL_WRITE.0
    | Access::IBV_ACCESS_REMOTE_WRITE.0
    | Access::IBV_ACCESS_REMOTE_READ.0
    | Access::IBV_ACCESS_REMOTE_ATOMIC.0;
/// The code for 2.56 ms: receive buffers come back as soon as the responder has read them.
const RNR_TIMER: u8 = 16;
const RNR_RETRY_FOREVER: u8 = 7;
/// Verbs number the MTUs from 1, for twice this.
const MTU_UNIT: usize = 128;

pub fn open(address: IpAddr, shape: Shape) -> Result<(Nic, Endpoint)> {
    let port = port::find(address)?;
    let context = open_device(&port.device)?;
    let mut port_attributes = sys::ibv_port_attr::default();
    let mut memory = vec![0; shape.memory_bytes];
    let depth = shape.depth as u32;
    // SAFETY: each constructor gets live objects and is paired with its destructor. Locals drop in reverse
    // order and `Nic` in field order, so in both nothing outlives what it depends on.
    let nic = unsafe {
        let raw = context.as_ptr();
        check(sys::ibv_query_port(raw, port.number, (&raw mut port_attributes).cast()), "query the port")?;
        let domain =
            Handle::new(sys::ibv_alloc_pd(raw), sys::ibv_dealloc_pd, "allocate a protection domain")?;
        let channel = sys::ibv_create_comp_channel(raw);
        let channel = Handle::new(channel, sys::ibv_destroy_comp_channel, "create a completion channel")?;
        let cq =
            sys::ibv_create_cq(raw, (shape.qps * shape.depth) as i32, ptr::null_mut(), channel.as_ptr(), 0);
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
                    max_send_wr: depth,
                    max_recv_wr: depth,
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
        Nic { qps, region, memory, cq, channel, _domain: domain, context, port, peer_region: 0, peer_rkey: 0 }
    };
    let endpoint = Endpoint {
        address,
        qpns: nic.qps.iter().map(|qp| qp.get().qp_num).collect(),
        mtu: MTU_UNIT << port_attributes.active_mtu,
        region_address: nic.memory.as_ptr() as u64,
        rkey: nic.region.get().rkey,
    };
    Ok((nic, endpoint))
}

fn open_device(name: &CStr) -> Result<Handle<sys::ibv_context>> {
    let mut count = 0;
    // SAFETY: the list has `count` entries, and an open device stays valid after the list is freed.
    unsafe {
        let list = sys::ibv_get_device_list(&mut count);
        ensure!(!list.is_null(), "cannot list RDMA devices");
        let mut devices = (0..count as usize).map(|index| *list.add(index));
        let device = devices.find(|&device| CStr::from_ptr(sys::ibv_get_device_name(device)) == name);
        let context = device.context("the RDMA device went away").and_then(|device| {
            Handle::new(sys::ibv_open_device(device), sys::ibv_close_device, "open the device")
        });
        sys::ibv_free_device_list(list);
        context
    }
}

pub fn connect(
    qp: &Handle<sys::ibv_qp>,
    port: &Port,
    (peer, peer_qpn): (IpAddr, u32),
    mtu: usize,
    options: &QpOptions,
) -> Result<()> {
    let route = sys::ibv_global_route {
        dgid: sys::ibv_gid { raw: port::gid_of(peer) },
        sgid_index: port.gid_index,
        hop_limit: 64,
        ..Default::default()
    };
    let attributes = ibv_qp_attr {
        port_num: port.number,
        qp_access_flags: ACCESS,
        ah_attr: sys::ibv_ah_attr { grh: route, is_global: 1, port_num: port.number, ..Default::default() },
        path_mtu: (mtu / MTU_UNIT).ilog2(),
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
