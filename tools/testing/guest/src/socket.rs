// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fixture for datagrams.

use std::sync::Arc;

use anyhow::{ensure, Result};
use hca::packet::Grh;

use crate::pattern::pattern;
use crate::rig::{self, expect_success};
use crate::verbs::{sys, Ah, Completion, Cq, Mr, Operation, Pd, Qp, QpAttr};

pub const QKEY: u32 = 0x1122_3344;

/// A UD QP that always has one receive posted.
pub struct Socket {
    pub qp: Qp,
    pub send_cq: Arc<Cq>,
    pub recv_cq: Arc<Cq>,
    outbox: Mr,
    inbox: Mr,
}

impl Socket {
    const LEN: usize = 777;

    pub fn new(pd: &Arc<Pd>) -> Result<Self> {
        Self::with(pd, 0, |_| ())
    }

    pub fn with(
        pd: &Arc<Pd>,
        flags: sys::ibv_qp_create_flags,
        adjust: impl FnOnce(&mut QpAttr),
    ) -> Result<Self> {
        let spec = rig::spec(pd, 4, 4)?;
        let qp = Qp::with(&spec, sys::IBV_QPT_UD, spec.sizes(), flags)?;
        let mut attr = Qp::settings(pd.device.address()?);
        attr.qkey = QKEY;
        adjust(&mut attr);
        qp.advance(&Qp::START, attr)?;
        let socket = Self {
            qp,
            send_cq: spec.send_cq,
            recv_cq: spec.recv_cq,
            outbox: Mr::new(pd, Self::LEN)?,
            inbox: Mr::new(pd, Grh::SIZE + Self::LEN)?,
        };
        socket.listen()?;
        Ok(socket)
    }

    fn listen(&self) -> Result<()> {
        let target = self.inbox.local(0..Grh::SIZE + Self::LEN);
        Ok(self.qp.receive(0, &[target])?)
    }

    pub fn send(&self, seed: u64, ah: &Ah, qp: u32, qkey: u32) -> Result<()> {
        self.outbox.write(0, &pattern(seed, Self::LEN));
        let datagram = Operation::Datagram { ah, qp, qkey };
        self.qp
            .post(seed, datagram, &[self.outbox.local(0..Self::LEN)])?;
        expect_success(&self.send_cq, seed, sys::IBV_WC_SEND).map(drop)
    }

    /// Expects the datagram `seed` from `sender`, and returns its global header if it has one.
    pub fn take(&self, seed: u64, sender: &Self) -> Result<(Completion, Option<Grh>)> {
        let wc = expect_success(&self.recv_cq, 0, sys::IBV_WC_RECV)?;
        ensure!(
            (wc.len, wc.source_qp) == (Grh::SIZE + Self::LEN, sender.qp.number()),
            "datagram {seed} completed as {wc:?}"
        );
        let bytes = self.inbox.read(0..wc.len);
        ensure!(
            bytes[Grh::SIZE..] == pattern(seed, Self::LEN),
            "not datagram {seed}"
        );
        self.listen()?;
        Ok((
            wc,
            bytes
                .first_chunk()
                .filter(|_| wc.has_grh)
                .map(Grh::from_bytes),
        ))
    }

    /// Expects the datagram `seed` from `sender` at `lid`, with a GRH only if it went to `gid`.
    pub fn expect(&self, seed: u64, sender: &Self, lid: u16, gid: Option<[u8; 16]>) -> Result<()> {
        let (wc, grh) = self.take(seed, sender)?;
        ensure!(
            (wc.source_lid, grh.map(|grh| grh.dgid())) == (lid, gid),
            "datagram {seed} completed as {wc:?}, with {grh:?}"
        );
        Ok(())
    }
}
