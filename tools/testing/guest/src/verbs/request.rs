// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests, and the address handles that datagrams need.

use std::{ptr, sync::Arc};

use nix::errno::Errno;

use super::{check, destroyed, sys, Address, Handle, Pd, Qp, Result, Sge, View, Window};

pub struct Ah {
    handle: Handle<sys::ibv_ah>,
    _pd: Arc<Pd>,
}

impl Ah {
    pub fn new(pd: &Arc<Pd>, to: Address) -> Result<Self> {
        Self::with(pd, to.attributes())
    }

    pub fn with(pd: &Arc<Pd>, mut attr: sys::ibv_ah_attr) -> Result<Self> {
        Ok(Self {
            // SAFETY: The PD is live, and the attributes last for the call.
            handle: Handle::new(unsafe { sys::ibv_create_ah(pd.handle.0, &mut attr) })?,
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

/// What a send-queue request does. An [`Sge`] here is remote memory, named by R_Key.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Send,
    SolicitedSend,
    /// Waits for earlier reads and atomics.
    FencedSend,
    /// Has the adapter compute the checksums of an IP packet.
    ChecksummedSend,
    SendWithImmediate(u32),
    SendWithInvalidate(u32),
    Write(Sge),
    WriteWithImmediate(Sge, u32),
    Read(Sge),
    FetchAdd(Sge, u64),
    CompareSwap {
        word: Sge,
        compare: u64,
        swap: u64,
    },
    /// Binds a window of type 2.
    Bind {
        window: &'a Window,
        key: u32,
        view: View<'a>,
    },
    Invalidate(u32),
    Datagram {
        ah: &'a Ah,
        qp: u32,
        qkey: u32,
    },
}

impl Operation<'_> {
    pub(super) fn request(self, wr_id: u64, sges: &[Sge]) -> sys::ibv_send_wr {
        use Operation::*;

        let mut wr = sys::ibv_send_wr {
            wr_id,
            sg_list: sges.as_ptr().cast_mut(),
            num_sge: sges.len() as i32,
            opcode: match self {
                Send | SolicitedSend | FencedSend | ChecksummedSend | Datagram { .. } => {
                    sys::IBV_WR_SEND
                }
                SendWithImmediate(_) => sys::IBV_WR_SEND_WITH_IMM,
                SendWithInvalidate(_) => sys::IBV_WR_SEND_WITH_INV,
                Write(_) => sys::IBV_WR_RDMA_WRITE,
                WriteWithImmediate(..) => sys::IBV_WR_RDMA_WRITE_WITH_IMM,
                Read(_) => sys::IBV_WR_RDMA_READ,
                FetchAdd(..) => sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
                CompareSwap { .. } => sys::IBV_WR_ATOMIC_CMP_AND_SWP,
                Bind { .. } => sys::IBV_WR_BIND_MW,
                Invalidate(_) => sys::IBV_WR_LOCAL_INV,
            },
            ..Default::default()
        };
        if let SendWithImmediate(value) | WriteWithImmediate(_, value) = self {
            wr.__bindgen_anon_1.imm_data = value.to_be();
        }
        let mut atomic = |word: Sge, compare_add, swap| {
            wr.wr.atomic.remote_addr = word.addr;
            wr.wr.atomic.rkey = word.lkey;
            wr.wr.atomic.compare_add = compare_add;
            wr.wr.atomic.swap = swap;
        };
        match self {
            Send | SendWithImmediate(_) => {}
            SolicitedSend => wr.send_flags = sys::IBV_SEND_SOLICITED,
            ChecksummedSend => wr.send_flags = sys::IBV_SEND_IP_CSUM,
            FencedSend => wr.send_flags = sys::IBV_SEND_FENCE,
            SendWithInvalidate(key) | Invalidate(key) => wr.__bindgen_anon_1.invalidate_rkey = key,
            Write(remote) | WriteWithImmediate(remote, _) | Read(remote) => {
                wr.wr.rdma.remote_addr = remote.addr;
                wr.wr.rdma.rkey = remote.lkey;
            }
            FetchAdd(word, add) => atomic(word, add, 0),
            CompareSwap {
                word,
                compare,
                swap,
            } => atomic(word, compare, swap),
            Bind { window, key, view } => {
                wr.__bindgen_anon_2.bind_mw.mw = window.handle.0;
                wr.__bindgen_anon_2.bind_mw.rkey = key;
                wr.__bindgen_anon_2.bind_mw.bind_info = view.info();
            }
            Datagram { ah, qp, qkey } => {
                wr.wr.ud.ah = ah.handle.0;
                wr.wr.ud.remote_qpn = qp;
                wr.wr.ud.remote_qkey = qkey;
            }
        }
        wr
    }
}

pub(super) fn receive_request(wr_id: u64, sges: &[Sge]) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr {
        wr_id,
        next: ptr::null_mut(),
        sg_list: sges.as_ptr().cast_mut(),
        num_sge: sges.len() as i32,
    }
}

impl Qp {
    /// The handle, if requests without an address handle may be posted to it.
    pub(super) fn connected_sender(&self) -> Result<*mut sys::ibv_qp> {
        let connected = [sys::IBV_QPT_RC, sys::IBV_QPT_UC, sys::IBV_QPT_XRC_SEND];
        let allowed = connected.contains(&self.kind());
        allowed.then_some(self.handle.0).ok_or(Errno::EINVAL)
    }

    /// # Safety
    ///
    /// `wr` is from `operation`. If it is inline, its list names readable memory.
    unsafe fn send(&self, operation: Operation<'_>, mut wr: sys::ibv_send_wr) -> Result<()> {
        let qp = match operation {
            Operation::Datagram { .. } if self.kind() == sys::IBV_QPT_UD => self.handle.0,
            Operation::Datagram { .. } => return Err(Errno::EINVAL),
            // A library reads the start of a frame, so that must be in a region at its own address.
            _ if self.sends_frames() && wr.num_sge != 0 => self.handle.0,
            _ => self.connected_sender()?,
        };
        // SAFETY: The QP has a send queue, and it and all that `operation` borrows are live.
        check(unsafe { sys::ibv_post_send(qp, &mut wr, &mut ptr::null_mut()) })
    }

    pub fn post(&self, wr_id: u64, operation: Operation<'_>, sges: &[Sge]) -> Result<()> {
        self.post_to_srq(0, wr_id, operation, sges)
    }

    /// Posts requests of a connected QP in one call. Their IDs count from 1.
    pub fn post_chain(&self, requests: &[(Operation<'_>, &[Sge])]) -> Result<()> {
        let build = |(wr_id, &(operation, sges)): (u64, &(Operation<'_>, _))| {
            operation.request(wr_id, sges)
        };
        let mut chain: Vec<_> = (1..).zip(requests).map(build).collect();
        let first = chain.as_mut_ptr();
        for next in 1..requests.len() {
            // SAFETY: Both indices are within `chain`, which is used only through `first` from here on.
            unsafe { (*first.add(next - 1)).next = first.add(next) };
        }
        let qp = self.connected_sender()?;
        match requests {
            [] => Ok(()),
            // SAFETY: The QP has a send queue, the chain and all that it borrows are live, and no
            // request is inline.
            _ => check(unsafe { sys::ibv_post_send(qp, first, &mut ptr::null_mut()) }),
        }
    }

    /// Like [`Self::post`], on an XRC QP.
    pub fn post_to_srq(
        &self,
        srq: u32,
        wr_id: u64,
        operation: Operation<'_>,
        sges: &[Sge],
    ) -> Result<()> {
        let mut wr = operation.request(wr_id, sges);
        wr.qp_type.xrc.remote_srqn = srq;
        // SAFETY: The request is not inline.
        unsafe { self.send(operation, wr) }
    }

    /// Posts a request that holds its own data.
    pub fn post_inline(&self, wr_id: u64, operation: Operation<'_>, data: &[u8]) -> Result<()> {
        let sges = [Sge {
            addr: data.as_ptr().expose_provenance() as u64,
            length: data.len().try_into().map_err(|_| Errno::EOVERFLOW)?,
            lkey: 0,
        }];
        let mut wr = operation.request(wr_id, &sges);
        wr.send_flags |= sys::IBV_SEND_INLINE;
        // SAFETY: The list names `data`.
        unsafe { self.send(operation, wr) }
    }

    pub fn receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        if !self.has_receive_queue() {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut wr = receive_request(wr_id, sges);
        // SAFETY: The QP is live with a receive queue, and `wr` points to `sges`, which is only read.
        check(unsafe { sys::ibv_post_recv(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }
}
