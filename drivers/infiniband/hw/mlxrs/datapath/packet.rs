// SPDX-License-Identifier: GPL-2.0

//! The packet headers that software builds for QP0 and QP1.

use crate::{
    ah::{
        self,
        Ah, //
    },
    events::Client, //
};
use hca::{
    connectx::mac_from_bytes,
    packet::{
        self,
        Bth,
        Deth,
        Grh,
        Lrh, //
    },
    wqe::SendFlags, //
};
use kernel::prelude::*;
use mlxrs_core::hca::Hca;
use queue::{
    connectx::roce::Route,
    segment::HeaderWords, //
};
use rdma::{
    ah::GlobalRoute,
    wr::{
        SendFlag,
        SendOp,
        SendWr, //
    },
    Provider, //
};

/// The largest MTU.
const MAX_PAYLOAD: u64 = 4096;

/// A GRH without its length.
fn grh(route: &GlobalRoute) -> Grh {
    Grh::zeroed()
        .with_version(packet::GRH_VERSION)
        .with_traffic_class(route.traffic_class)
        .with_flow_label(route.flow_label)
        .with_next_header(packet::GRH_NEXT_IS_BTH)
        .with_hop_limit(route.hop_limit)
        .with_sgid(route.sgid)
        .with_dgid(route.dgid)
}

/// The state of QP0 or QP1 that the adapter would keep for an ordinary QP.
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

    /// Builds the headers for `wr`, and the flags with which its WQE routes the packet.
    #[inline(never)]
    pub(super) fn headers(
        &mut self,
        hca: &Hca,
        client: &Client,
        is_smi: bool,
        wr: &SendWr<'_, impl Provider<Ah = Ah>>,
    ) -> Result<(HeaderWords, SendFlags)> {
        let to = wr.datagram().ok_or(EINVAL)?;
        let address = &to.ah.attr;

        let immediate = match wr.op() {
            SendOp::Send => None,
            SendOp::SendWithImm(immediate) => Some(immediate.to_be()),
            _ => return Err(EINVAL),
        };
        let payload: u64 = wr.sges().iter().map(|sge| u64::from(sge.length)).sum();
        if address.roce.is_some() != hca.caps.port(self.port)?.roce {
            return Err(EINVAL);
        }
        let lane = match (
            is_smi,
            hca.caps.features.software_vl && address.roce.is_none(),
        ) {
            (true, _) => packet::MANAGEMENT_VL,
            (false, true) => hca.port(self.port)?.cache.virtual_lane(address.sl),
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
            .with_solicited(wr.flags().contains(SendFlag::Solicited))
            .with_pad_count((payload.wrapping_neg() % 4).try_into()?)
            .with_pkey(client.0.cached_pkey(self.port, pkey_index)?)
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

        self.psn = self.psn.wrapping_add(1);
        if let Some((roce, global)) = address.roce.zip(address.grh) {
            // A WQE has no room for immediate data after the longest headers. No MAD has any.
            if immediate.is_some() {
                return Err(EINVAL);
            }
            let route = Route {
                destination: mac_from_bytes(roce.dmac),
                source: mac_from_bytes(roce.source.mac),
                tag: ah::vlan_tag(address),
                is_v2: roce.source.is_v2,
                grh: grh(&global),
            };
            let padded = payload.next_multiple_of(4).try_into()?;
            return Ok((route.headers((bth, deth), padded), route.flags()));
        }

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

        let mut headers = HeaderWords::default();
        headers.push(lrh.words());
        if let Some(route) = &address.grh {
            let length = (transport_words * 4).try_into()?;
            headers.push(grh(route).with_payload_length(length).words());
        }
        headers.push(bth.words());
        headers.push(deth.words());
        headers.push(immediate.as_slice());

        let route = SendFlags::zeroed()
            .with_vl15(is_smi)
            .with_keep_source_lid(permissive)
            .with_service_level(address.sl)
            .with_dlid(address.dlid);
        Ok((headers, route))
    }
}
