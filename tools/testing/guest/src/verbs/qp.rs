// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs, shared receive queues and address handles.

use std::{ptr, sync::Arc};

use nix::errno::Errno;

use super::{check, destroyed, sys, Address, Cq, Handle, Pd, Result, Sge, PORT};

const MAX_SGE: u32 = 4;

pub struct Ah {
    handle: Handle<sys::ibv_ah>,
    _pd: Arc<Pd>,
}

impl Ah {
    pub fn new(pd: &Arc<Pd>, to: Address) -> Result<Self> {
        // SAFETY: The PD is live, and the attributes last for the call.
        let ah = unsafe { sys::ibv_create_ah(pd.handle.0, &mut to.attributes()) };
        Ok(Self {
            handle: Handle::new(ah)?,
            _pd: pd.clone(),
        })
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: The address handle is live, and is not used again.
        destroyed("AH", unsafe { sys::ibv_destroy_ah(self.handle.0) });
    }
}

fn receive_request(wr_id: u64, sges: &[Sge]) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr {
        wr_id,
        next: ptr::null_mut(),
        sg_list: sges.as_ptr().cast_mut(),
        num_sge: sges.len() as i32,
    }
}

pub struct Srq {
    handle: Handle<sys::ibv_srq>,
    pd: Arc<Pd>,
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, depth: u32) -> Result<Arc<Self>> {
        let mut init = sys::ibv_srq_init_attr::default();
        init.attr.max_wr = depth;
        init.attr.max_sge = 1;
        Ok(Arc::new(Self {
            // SAFETY: The PD is live, and `init` is writable.
            handle: Handle::new(unsafe { sys::ibv_create_srq(pd.handle.0, &mut init) })?,
            pd: pd.clone(),
        }))
    }

    pub fn grow(&self, max_wr: u32) -> Result<()> {
        let mut attr = sys::ibv_srq_attr {
            max_wr,
            ..Default::default()
        };
        // SAFETY: The SRQ is live, and `attr` is writable.
        check(unsafe { sys::ibv_modify_srq(self.handle.0, &mut attr, sys::IBV_SRQ_MAX_WR as i32) })
    }

    pub fn receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let ops = self.pd.device.ops();
        let post = ops.post_srq_recv.ok_or(Errno::EOPNOTSUPP)?;
        let mut wr = receive_request(wr_id, sges);
        // SAFETY: The SRQ is live, and `wr` points to `sges`, which is only read.
        check(unsafe { post(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: Every QP holds an `Arc`, so none is left.
        destroyed("SRQ", unsafe { sys::ibv_destroy_srq(self.handle.0) });
    }
}

/// What a send-queue request does. An [`Sge`] here is remote memory, named by R_Key.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Send,
    SolicitedSend,
    SendWithImmediate(u32),
    Write(Sge),
    WriteWithImmediate(Sge, u32),
    Read(Sge),
    Datagram { ah: &'a Ah, qp: u32, qkey: u32 },
}

#[derive(Clone)]
pub struct QpSpec {
    pub pd: Arc<Pd>,
    pub send_cq: Arc<Cq>,
    pub recv_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    /// The least number of requests that each queue holds.
    pub depth: u32,
}

/// A queue pair whose every send is signalled.
pub struct Qp {
    handle: Handle<sys::ibv_qp>,
    kind: sys::ibv_qp_type,
    spec: QpSpec,
}

impl Qp {
    /// The RNR retry count that means "for ever".
    pub const RETRY_FOREVER: u8 = 7;

    fn new(spec: &QpSpec, kind: sys::ibv_qp_type) -> Result<Self> {
        let mut init = sys::ibv_qp_init_attr {
            send_cq: spec.send_cq.handle.0,
            recv_cq: spec.recv_cq.handle.0,
            srq: spec.srq.as_ref().map_or(ptr::null_mut(), |s| s.handle.0),
            cap: sys::ibv_qp_cap {
                max_send_wr: spec.depth,
                // Even with an SRQ, as libmthca then still lays a receive queue out.
                max_recv_wr: spec.depth,
                max_send_sge: MAX_SGE,
                max_recv_sge: MAX_SGE,
                max_inline_data: 0,
            },
            qp_type: kind,
            sq_sig_all: 1,
            ..Default::default()
        };
        Ok(Self {
            // SAFETY: The PD, CQs and SRQ are live, and the clone of `spec` keeps them so.
            handle: Handle::new(unsafe { sys::ibv_create_qp(spec.pd.handle.0, &mut init) })?,
            kind,
            spec: spec.clone(),
        })
    }

    /// Makes an RC QP in the INIT state.
    pub fn reliable(spec: &QpSpec) -> Result<Self> {
        let qp = Self::new(spec, sys::IBV_QPT_RC)?;
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        qp.modify(sys::IBV_QPS_INIT, mask, |attr| {
            attr.port_num = PORT;
            attr.qp_access_flags = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE;
        })?;
        Ok(qp)
    }

    /// Makes a UD QP that is ready to send.
    pub fn datagram(spec: &QpSpec, qkey: u32) -> Result<Self> {
        let qp = Self::new(spec, sys::IBV_QPT_UD)?;
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY;
        qp.modify(sys::IBV_QPS_INIT, mask, |attr| {
            attr.port_num = PORT;
            attr.qkey = qkey;
        })?;
        qp.modify(sys::IBV_QPS_RTR, 0, |_| ())?;
        qp.modify(sys::IBV_QPS_RTS, sys::IBV_QP_SQ_PSN, |_| ())?;
        Ok(qp)
    }

    fn modify(
        &self,
        qp_state: sys::ibv_qp_state,
        mask: sys::ibv_qp_attr_mask,
        fill: impl FnOnce(&mut sys::ibv_qp_attr),
    ) -> Result<()> {
        let mut attr = sys::ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        fill(&mut attr);
        let mask = (mask | sys::IBV_QP_STATE) as i32;
        // SAFETY: The QP is live, and `attr` lasts for the call.
        check(unsafe { sys::ibv_modify_qp(self.handle.0, &mut attr, mask) })
    }

    /// Takes an RC QP from INIT to RTS.
    pub fn connect(&self, to: Address, qp: u32, rnr_retry: u8) -> Result<()> {
        let mask = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        self.modify(sys::IBV_QPS_RTR, mask, |attr| {
            attr.ah_attr = to.attributes();
            attr.path_mtu = sys::IBV_MTU_1024;
            attr.dest_qp_num = qp;
            attr.max_dest_rd_atomic = 1;
            attr.min_rnr_timer = 12; // 0.64 ms
        })?;
        let mask = sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(sys::IBV_QPS_RTS, mask, |attr| {
            attr.timeout = 18; // 1 s
            attr.retry_cnt = 7;
            attr.rnr_retry = rnr_retry;
            attr.max_rd_atomic = 1;
        })
    }

    pub fn move_to_error(&self) -> Result<()> {
        self.modify(sys::IBV_QPS_ERR, 0, |_| ())
    }

    pub fn number(&self) -> u32 {
        // SAFETY: The QP is live.
        unsafe { (*self.handle.0).qp_num }
    }

    pub fn receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let ops = self.spec.pd.device.ops();
        let post = ops.post_recv.filter(|_| self.spec.srq.is_none());
        let post = post.ok_or(Errno::EOPNOTSUPP)?;
        let mut wr = receive_request(wr_id, sges);
        // SAFETY: The QP is live with a receive queue, and `wr` points to `sges`, which is only read.
        check(unsafe { post(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }

    pub fn post(&self, wr_id: u64, operation: Operation<'_>, sges: &[Sge]) -> Result<()> {
        use Operation::*;

        // A provider follows the AH pointer on any request to a UD QP.
        if matches!(operation, Datagram { .. }) != (self.kind == sys::IBV_QPT_UD) {
            return Err(Errno::EINVAL);
        }
        let mut wr = sys::ibv_send_wr {
            wr_id,
            sg_list: sges.as_ptr().cast_mut(),
            num_sge: sges.len() as i32,
            opcode: match operation {
                Send | SolicitedSend | Datagram { .. } => sys::IBV_WR_SEND,
                SendWithImmediate(_) => sys::IBV_WR_SEND_WITH_IMM,
                Write(_) => sys::IBV_WR_RDMA_WRITE,
                WriteWithImmediate(..) => sys::IBV_WR_RDMA_WRITE_WITH_IMM,
                Read(_) => sys::IBV_WR_RDMA_READ,
            },
            ..Default::default()
        };
        if let SolicitedSend = operation {
            wr.send_flags = sys::IBV_SEND_SOLICITED;
        }
        if let SendWithImmediate(value) | WriteWithImmediate(_, value) = operation {
            wr.__bindgen_anon_1.imm_data = value.to_be();
        }
        if let Write(remote) | WriteWithImmediate(remote, _) | Read(remote) = operation {
            wr.wr.rdma.remote_addr = remote.addr;
            wr.wr.rdma.rkey = remote.lkey;
        }
        if let Datagram { ah, qp, qkey } = operation {
            wr.wr.ud.ah = ah.handle.0;
            wr.wr.ud.remote_qpn = qp;
            wr.wr.ud.remote_qkey = qkey;
        }
        let post = self.spec.pd.device.ops().post_send;
        let post = post.ok_or(Errno::EOPNOTSUPP)?;
        // SAFETY: The QP and any AH are live. The request is not inline, so the provider reads
        // `sges` but not the memory that they name.
        check(unsafe { post(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }

    pub fn attach(&self, raw: [u8; 16], lid: u16) -> Result<()> {
        // SAFETY: The QP is live, and the GID lasts for the call.
        check(unsafe { sys::ibv_attach_mcast(self.handle.0, &sys::ibv_gid { raw }, lid) })
    }

    pub fn detach(&self, raw: [u8; 16], lid: u16) -> Result<()> {
        // SAFETY: The QP is live, and the GID lasts for the call.
        check(unsafe { sys::ibv_detach_mcast(self.handle.0, &sys::ibv_gid { raw }, lid) })
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: The QP is live, and is not used again.
        destroyed("QP", unsafe { sys::ibv_destroy_qp(self.handle.0) });
    }
}
