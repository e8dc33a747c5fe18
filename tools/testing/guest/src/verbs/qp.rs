// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs and their states.

use std::{ptr, sync::Arc};

use super::{check, destroyed, sys, Address, Cq, Handle, Pd, Result, Srq, Xrcd, PORT};

const MAX_SGE: u32 = 4;

pub type QpAttr = sys::ibv_qp_attr;

#[derive(Clone)]
pub struct QpSpec {
    pub pd: Arc<Pd>,
    pub send_cq: Arc<Cq>,
    pub recv_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    /// The least number of requests that each queue holds.
    pub depth: u32,
}

impl QpSpec {
    pub fn sizes(&self) -> sys::ibv_qp_cap {
        sys::ibv_qp_cap {
            max_send_wr: self.depth,
            // Even with an SRQ, as libmthca then still lays a receive queue out.
            max_recv_wr: self.depth,
            max_send_sge: MAX_SGE,
            max_recv_sge: MAX_SGE,
            max_inline_data: 0,
        }
    }
}

/// A queue pair whose every send is signalled.
pub struct Qp {
    pub(super) handle: Handle<sys::ibv_qp>,
    spec: Option<QpSpec>,
    /// What a QP without queues of its own was made from.
    _parents: Option<Arc<dyn Send + Sync>>,
}

impl Qp {
    /// The RNR retry count that means "for ever".
    pub const RETRY_FOREVER: u8 = 7;

    /// The states from RESET to RTS, for [`Self::advance`].
    pub const START: [sys::ibv_qp_state; 3] =
        [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS];

    /// Makes a QP in the RESET state.
    pub fn new(spec: &QpSpec, kind: sys::ibv_qp_type) -> Result<Self> {
        Self::with(spec, kind, spec.sizes(), 0)
    }

    pub fn with(
        spec: &QpSpec,
        kind: sys::ibv_qp_type,
        cap: sys::ibv_qp_cap,
        create_flags: sys::ibv_qp_create_flags,
    ) -> Result<Self> {
        Self::create(spec, kind, cap, create_flags, 0)
    }

    /// Makes an RC QP in the RESET state, which sends with the `ibv_wr_*` functions too.
    pub fn extended(spec: &QpSpec, cap: sys::ibv_qp_cap) -> Result<Self> {
        Self::create(spec, sys::IBV_QPT_RC, cap, 0, sys::IBV_QP_EX_WITH_SEND)
    }

    fn create(
        spec: &QpSpec,
        kind: sys::ibv_qp_type,
        cap: sys::ibv_qp_cap,
        create_flags: sys::ibv_qp_create_flags,
        operations: sys::ibv_qp_create_send_ops_flags,
    ) -> Result<Self> {
        let mask_if = |value, mask| if value == 0 { 0 } else { mask };
        let mut init = sys::ibv_qp_init_attr_ex {
            pd: spec.pd.handle.0,
            send_cq: spec.send_cq.handle.0,
            recv_cq: spec.recv_cq.handle.0,
            srq: spec.srq.as_ref().map_or(ptr::null_mut(), |s| s.handle.0),
            cap,
            qp_type: kind,
            sq_sig_all: 1,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD
                | mask_if(create_flags, sys::IBV_QP_INIT_ATTR_CREATE_FLAGS)
                | mask_if(operations, sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
            send_ops_flags: operations.into(),
            create_flags,
            ..Default::default()
        };
        Ok(Self {
            // SAFETY: The PD, CQs and SRQ are live, and the clone of `spec` keeps them so.
            handle: Handle::new(unsafe { sys::ibv_create_qp_ex(spec.pd.device.0 .0, &mut init) })?,
            spec: Some(spec.clone()),
            _parents: None,
        })
    }

    /// Makes an XRC target in the RESET state, or opens the domain's target `number`.
    pub fn target(domain: &Arc<Xrcd>, number: Option<u32>) -> Result<Self> {
        let (context, xrcd, qp_type) = (domain.device.0 .0, domain.handle.0, sys::IBV_QPT_XRC_RECV);
        let qp = if let Some(qp_num) = number {
            let mut attr = sys::ibv_qp_open_attr {
                comp_mask: sys::IBV_QP_OPEN_ATTR_NUM
                    | sys::IBV_QP_OPEN_ATTR_XRCD
                    | sys::IBV_QP_OPEN_ATTR_TYPE,
                qp_num,
                xrcd,
                qp_type,
                ..Default::default()
            };
            // SAFETY: The context and the domain are live, and are kept so.
            unsafe { sys::ibv_open_qp(context, &mut attr) }
        } else {
            let mut init = sys::ibv_qp_init_attr_ex {
                comp_mask: sys::IBV_QP_INIT_ATTR_XRCD,
                xrcd,
                qp_type,
                ..Default::default()
            };
            // SAFETY: As above.
            unsafe { sys::ibv_create_qp_ex(context, &mut init) }
        };
        Ok(Self::without_queues(Handle::new(qp)?, domain.clone()))
    }

    pub(super) fn without_queues(
        handle: Handle<sys::ibv_qp>,
        parents: Arc<dyn Send + Sync>,
    ) -> Self {
        Self {
            handle,
            spec: None,
            _parents: Some(parents),
        }
    }

    /// Makes an RC QP in the INIT state.
    pub fn reliable(spec: &QpSpec) -> Result<Self> {
        let qp = Self::new(spec, sys::IBV_QPT_RC)?;
        qp.advance(
            &[sys::IBV_QPS_INIT],
            Self::settings(Address { lid: 0, gid: None }),
        )?;
        Ok(qp)
    }

    /// Takes an RC QP from INIT to RTS.
    pub fn connect(&self, to: Address, dest_qp_num: u32, rnr_retry: u8) -> Result<()> {
        let attr = QpAttr {
            dest_qp_num,
            rnr_retry,
            ..Self::settings(to)
        };
        self.advance(&[sys::IBV_QPS_RTR, sys::IBV_QPS_RTS], attr)
    }

    /// Attributes that suit most cases.
    pub fn settings(to: Address) -> QpAttr {
        QpAttr {
            port_num: PORT,
            qp_access_flags: sys::IBV_ACCESS_REMOTE_READ
                | sys::IBV_ACCESS_REMOTE_WRITE
                | sys::IBV_ACCESS_REMOTE_ATOMIC,
            ah_attr: to.attributes(),
            path_mtu: sys::IBV_MTU_1024,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12, // 0.64 ms
            timeout: 18,       // 1 s
            retry_cnt: 7,
            rnr_retry: Self::RETRY_FOREVER,
            ..Default::default()
        }
    }

    /// Moves through `states`, with those of `attr` that each requires on the way up from RESET.
    pub fn advance(&self, states: &[sys::ibv_qp_state], attr: QpAttr) -> Result<()> {
        let path =
            sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        let place = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT;
        states.iter().try_for_each(|&qp_state| {
            let mask = match (qp_state, self.kind()) {
                (sys::IBV_QPS_INIT, sys::IBV_QPT_RAW_PACKET) => sys::IBV_QP_PORT,
                (_, sys::IBV_QPT_RAW_PACKET) => 0,
                (sys::IBV_QPS_INIT, sys::IBV_QPT_UD) => place | sys::IBV_QP_QKEY,
                (sys::IBV_QPS_INIT, _) => place | sys::IBV_QP_ACCESS_FLAGS,
                (sys::IBV_QPS_RTR, sys::IBV_QPT_UD) => 0,
                (sys::IBV_QPS_RTR, sys::IBV_QPT_UC | sys::IBV_QPT_XRC_SEND) => path,
                (sys::IBV_QPS_RTR, _) => {
                    path | sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER
                }
                (sys::IBV_QPS_RTS, sys::IBV_QPT_UD | sys::IBV_QPT_UC) => sys::IBV_QP_SQ_PSN,
                (sys::IBV_QPS_RTS, sys::IBV_QPT_XRC_RECV) => {
                    sys::IBV_QP_SQ_PSN | sys::IBV_QP_TIMEOUT
                }
                (sys::IBV_QPS_RTS, _) => {
                    sys::IBV_QP_SQ_PSN
                        | sys::IBV_QP_TIMEOUT
                        | sys::IBV_QP_RETRY_CNT
                        | sys::IBV_QP_RNR_RETRY
                        | sys::IBV_QP_MAX_QP_RD_ATOMIC
                }
                _ => 0,
            };
            self.modify(qp_state, mask, attr)
        })
    }

    /// Moves to `qp_state`, and sets what `mask` names.
    pub fn modify(
        &self,
        qp_state: sys::ibv_qp_state,
        mask: sys::ibv_qp_attr_mask,
        attr: QpAttr,
    ) -> Result<()> {
        let mask = (mask | sys::IBV_QP_STATE) as i32;
        // SAFETY: The QP is live, and the attributes last for the call.
        check(unsafe { sys::ibv_modify_qp(self.handle.0, &mut QpAttr { qp_state, ..attr }, mask) })
    }

    pub fn move_to(&self, state: sys::ibv_qp_state) -> Result<()> {
        self.modify(state, 0, QpAttr::default())
    }

    pub fn move_to_error(&self) -> Result<()> {
        self.move_to(sys::IBV_QPS_ERR)
    }

    pub fn query(&self) -> Result<QpAttr> {
        const EVERYTHING: i32 = (sys::IBV_QP_DEST_QPN as i32) * 2 - 1;
        let (mut attr, mut init) = Default::default();
        // SAFETY: The QP is live, and both outputs are writable.
        check(unsafe { sys::ibv_query_qp(self.handle.0, &mut attr, EVERYTHING, &mut init) })?;
        Ok(attr)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: The QP is live.
        unsafe { (*self.handle.0).qp_num }
    }

    pub(super) fn kind(&self) -> sys::ibv_qp_type {
        // SAFETY: The QP is live.
        unsafe { (*self.handle.0).qp_type }
    }

    pub(super) fn sends_frames(&self) -> bool {
        self.kind() == sys::IBV_QPT_RAW_PACKET && self.spec.is_some()
    }

    pub(super) fn has_receive_queue(&self) -> bool {
        let unshared = self.spec.as_ref().is_some_and(|spec| spec.srq.is_none());
        unshared && self.kind() != sys::IBV_QPT_XRC_SEND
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
