// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost's QP context and its datagram segment.

use hca::infinihost::{self as ih, RecordKind, TavorDatagramSegment};
use hca::qp::{AddressVector, OptionalParams, QpContext};
use hca::wqe::DatagramSegment;
use hca::Layout;
use wire::Buffer;

use super::chain::{Chain, Style};
use super::contexts::record;
use crate::chip::receive_queue::{Format, ReceiveQueue};
use crate::chip::wq_layout::WqLayout;
use crate::config::Quirk;
use crate::device::Device;
use crate::memory::{Access, AccessError, Accessor, Memory, Ring};
use crate::trace::Tracer;
use crate::transport::{Path, Paths, QpHal, QpResources};
use crate::violation::Checked;

fn decode_path(path: ih::Path) -> Path {
    Path {
        address: path.address(),
        pkey_index: path.pkey_index(),
        ack_timeout: path.ack_timeout(),
        ..Path::default()
    }
}

fn encode_path(path: &Path, rnr_retry: u8) -> ih::Path {
    ih::Path::zeroed()
        .with_address(path.address)
        .with_pkey_index(path.pkey_index)
        .with_ack_timeout(path.ack_timeout)
        .with_rnr_retry(rnr_retry)
}

pub(super) struct Qps {
    pub(super) mem_free: bool,
}

impl QpHal for Qps {
    fn decode_resources(
        &self,
        device: &Device,
        shared: &QpContext,
        qpn: u32,
    ) -> Checked<QpResources> {
        let context = ih::QpContext::zeroed().with_shared(*shared);

        let ring = Ring::Region {
            key: context.wqe_key(),
            pd: context.pd(),
            start: u64::from(context.wqe_base()) << 32,
        };
        let mut misnamed_receive = None;
        let (sq, rq) = if self.mem_free {
            let layout = WqLayout::new(
                ring,
                context.sq_start(),
                shared.log_sq_size(),
                shared.log_sq_stride(),
            );
            let sq_record = record(
                device,
                shared.uar(),
                context.sq_record(),
                RecordKind::SEND_QUEUE,
                qpn,
            )?;
            let sq = Chain::boxed(
                ring,
                Style::ArbelSend {
                    layout,
                    record: sq_record,
                },
            );
            let layout = WqLayout::new(
                ring,
                context.rq_start(),
                shared.log_rq_size(),
                shared.log_rq_stride(),
            );
            if device.has_quirk(Quirk::ReceiveUnderflow) && !shared.has_srq() {
                let last = layout.address(layout.size() - 1);
                misnamed_receive = Some((last, layout.start.wrapping_sub(1)));
            }
            let rq_record = record(
                device,
                shared.uar(),
                context.rq_record(),
                RecordKind::RECEIVE_QUEUE,
                qpn,
            )?;
            (sq, ReceiveQueue::boxed(Format::ArbelRq, layout, rq_record))
        } else {
            (
                Chain::boxed(ring, Style::TavorSend),
                Chain::boxed(ring, Style::TavorReceive),
            )
        };
        Ok(QpResources {
            ethernet: None,
            pd: context.pd(),
            xrcd: 0,
            fast_registration: false,
            signal_all: context.signal_all_sends(),
            misnamed_receive,
            sq: Some(sq),
            rq: (!shared.has_srq()).then_some(rq),
        })
    }

    fn trace_context(&self, tracer: Tracer, shared: QpContext) {
        tracer.input(ih::QpContext::zeroed().with_shared(shared));
    }

    fn decode_paths(&self, shared: &QpContext) -> Paths {
        let context = ih::QpContext::zeroed().with_shared(*shared);
        Paths {
            primary: decode_path(context.primary_path()),
            alternate: decode_path(context.alternate_path()),
            rnr_retry: context.primary_path().rnr_retry(),
            ..Paths::default()
        }
    }

    fn encode_paths(&self, shared: QpContext, paths: &Paths) -> QpContext {
        ih::QpContext::zeroed()
            .with_shared(shared)
            .with_primary_path(encode_path(&paths.primary, paths.rnr_retry))
            .with_alternate_path(encode_path(&paths.alternate, paths.rnr_retry))
            .shared()
    }

    fn translate_mask(&self, mask: OptionalParams) -> OptionalParams {
        mask.with_rnr_retry(mask.primary_rnr_retry())
    }

    fn check_static_rate(&self, device: &Device, code: u8) -> Checked {
        let supported = match device.params.caps.static_rates() {
            0 if device.params.config.model.is_sinai() => ih::ALL_STATIC_RATES,
            0 => ih::BASIC_STATIC_RATES,
            reported => reported,
        };
        require!(
            supported & (1 << code) != 0,
            BadParameter,
            "static rate {code} was not offered"
        );
        Ok(())
    }

    fn decode_datagram(
        &self,
        memory: &Memory,
        who: Accessor,
        segment: &[u8],
    ) -> Result<DatagramSegment, AccessError> {
        let mut destination = DatagramSegment::read_from(segment);
        if !self.mem_free {
            let (pointer, mut vector) =
                (TavorDatagramSegment::read_from(segment), Buffer::default());
            let range = (pointer.address(), AddressVector::SIZE as u64);
            memory.translate(who, Access::LocalRead, pointer.key(), range, &mut vector)?;
            destination = destination.with_address(vector.load());
        }
        Ok(destination)
    }
}
