// SPDX-License-Identifier: GPL-2.0

//! The packet headers that software builds for QP0 and QP1.

use super::{
    Request,
    Transport, //
};
use crate::{
    chip::Chip,
    hardware::Hardware,
    verbs::Verbs, //
};
use hca::{
    packet::{
        self,
        Bth,
        Deth,
        Grh,
        Lrh, //
    },
    wqe::{
        SendFlags,
        SendOpcode, //
    }, //
};
use kernel::prelude::*;
use rdma::wr::{
    SendOp,
    SendWr, //
};

/// All headers and immediate data, and the two words that a chip may put among them.
const MAX_WORDS: usize = Lrh::WORDS + Grh::WORDS + Bth::WORDS + Deth::WORDS + 1 + 2;

/// The largest MTU.
const MAX_PAYLOAD: u64 = 4096;

#[derive(Default)]
pub(super) struct Headers {
    words: [u32; MAX_WORDS],
    len: usize,
}

impl Headers {
    pub(super) fn push(&mut self, words: &[u32]) {
        for (slot, word) in self.words.iter_mut().skip(self.len).zip(words) {
            *slot = *word;
            self.len += 1;
        }
    }

    pub(super) fn words(&self) -> &[u32] {
        self.words.get(..self.len).unwrap_or_default()
    }
}

/// What the adapter would keep for an ordinary QP.
pub(super) struct Special {
    port: u8,
    qkey: u32,
    pkey_index: u16,
    psn: u32,
}

impl Special {
    pub(super) fn new(port: u8) -> Self {
        Self {
            port,
            qkey: 0,
            pkey_index: 0,
            psn: 0,
        }
    }

    pub(super) fn set_keys(&mut self, qkey: Option<u32>, pkey_index: Option<u16>) {
        self.qkey = qkey.unwrap_or(self.qkey);
        self.pkey_index = pkey_index.unwrap_or(self.pkey_index);
    }

    /// Builds the headers for `wr`, and makes `request` one for a ready-made packet.
    #[inline(never)]
    pub(super) fn headers<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        transport: Transport,
        request: &mut Request,
        wr: &SendWr<'_, Verbs<C>>,
    ) -> Result<Headers> {
        let to = wr.datagram().ok_or(EINVAL)?;
        let address = &to.ah.attr;
        let is_smi = transport == Transport::Smi;
        let immediate = match wr.op() {
            SendOp::Send => None,
            SendOp::SendWithImm(immediate) => Some(immediate.to_be()),
            _ => return Err(EINVAL),
        };
        let payload: u64 = wr.sges().iter().map(|sge| u64::from(sge.length)).sum();
        let lane = match (is_smi, C::SOFTWARE_VL) {
            (true, _) => packet::MANAGEMENT_VL,
            (false, true) => hardware.port(self.port)?.seen.virtual_lane(address.sl),
            (false, false) => 0,
        };
        // A service level that is mapped to the management lane is not to be used.
        if payload > MAX_PAYLOAD || is_smi != (lane == packet::MANAGEMENT_VL) {
            return Err(EINVAL);
        }

        let pkey_index = if is_smi {
            self.pkey_index
        } else {
            to.pkey_index
        };
        let bth = Bth::zeroed()
            .with_opcode(immediate.map_or(packet::UD_SEND, |_| packet::UD_SEND_IMMEDIATE))
            .with_solicited(request.flags.solicited())
            .with_pad_count((payload.wrapping_neg() % 4).try_into()?)
            .with_pkey(hardware.device.cached_pkey(self.port, pkey_index)?)
            .with_qpn(to.remote_qpn)
            .with_psn(self.psn);
        let use_own_qkey = to.remote_qkey & packet::USE_OWN_QKEY != 0;
        let deth = Deth::zeroed()
            .with_qkey(if use_own_qkey {
                self.qkey
            } else {
                to.remote_qkey
            })
            .with_source_qpn((!is_smi).into());

        let transport_words = Bth::WORDS
            + Deth::WORDS
            + immediate.as_slice().len()
            + usize::try_from(payload.div_ceil(4))?
            + packet::ICRC_SIZE / 4;
        let route_words = Lrh::WORDS + address.grh.map_or(0, |_| Grh::WORDS);
        let permissive = address.dlid == packet::PERMISSIVE_LID;
        let lrh = Lrh::zeroed()
            .with_virtual_lane(lane)
            .with_service_level(address.sl)
            .with_next_header(
                address
                    .grh
                    .map_or(packet::NEXT_IS_BTH, |_| packet::NEXT_IS_GRH),
            )
            .with_dlid(address.dlid)
            .with_packet_words((route_words + transport_words).try_into()?)
            // The adapter adds the port's LID to the path bits.
            .with_slid(if permissive {
                packet::PERMISSIVE_LID
            } else {
                address.src_path_bits.into()
            });

        let mut headers = Headers::default();
        headers.push(lrh.words());
        if let Some(route) = &address.grh {
            let grh = Grh::zeroed()
                .with_version(packet::GRH_VERSION)
                .with_traffic_class(route.traffic_class)
                .with_flow_label(route.flow_label)
                .with_payload_length((transport_words * 4).try_into()?)
                .with_next_header(packet::GRH_NEXT_IS_BTH)
                .with_hop_limit(route.hop_limit)
                .with_sgid(route.sgid)
                .with_dgid(route.dgid);
            headers.push(grh.words());
        }
        headers.push(bth.words());
        headers.push(deth.words());
        headers.push(immediate.as_slice());

        self.psn = self.psn.wrapping_add(1);
        request.opcode = immediate.map_or(SendOpcode::SEND, |_| SendOpcode::SEND_IMMEDIATE);
        request.flags = SendFlags::zeroed()
            .with_signaled(request.flags.signaled())
            .with_vl15(is_smi)
            .with_keep_source_lid(permissive)
            .with_service_level(address.sl)
            .with_dlid(address.dlid);
        Ok(headers)
    }
}
