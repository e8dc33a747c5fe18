// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's QP context, and the WQE segments that only it has.

use hca::connectx::{
    self as cx, InvalidateSegment, LsoSegment, MaskedAtomicSegment, PREFETCH_SIZE,
};
use hca::qp::{OptionalParams, QpContext, Service};
use hca::wqe::{SendOpcode, Syndrome, UNIT};
use wire::Atomic;

use super::contexts::ring;
use super::fast_register::fast_register;
use super::send_queue::{self, SendQueue};
use super::uar::check_user_page;
use crate::chip::doorbell_record::DoorbellRecord;
use crate::chip::receive_queue::{Format, ReceiveQueue};
use crate::chip::wq_layout::{check_queue_size, WqLayout};
use crate::config::Quirk;
use crate::device::Device;
use crate::ethernet::{EthernetQp, RocePath, RoceSettings};
use crate::memory::Accessor;
use crate::queue::Wqe;
use crate::trace::Tracer;
use crate::transport::{Lso, Path, Paths, QpHal, QpResources, Segments};
use crate::violation::Checked;

fn decode_path(path: cx::Path) -> Path {
    let address = path
        .address()
        .with_port(1 + u8::from(path.second_port()))
        .with_service_level(path.service_level());
    let roce = cx::RocePath::zeroed().with_path(path);
    Path {
        address,
        pkey_index: path.pkey_index(),
        ack_timeout: path.ack_timeout(),
        counter_index: path.counter_index(),
        roce: RocePath {
            destination: roce.destination_mac(),
            vlan_index: roce.tagged().then_some(roce.vlan_index()),
            priority: roce.priority(),
        },
    }
}

fn encode_path(path: &Path) -> cx::Path {
    let common = cx::Path::zeroed()
        .with_address(path.address.with_port(0).with_service_level(0))
        .with_pkey_index(path.pkey_index)
        .with_ack_timeout(path.ack_timeout)
        .with_schedule_queue(cx::DEFAULT_SCHEDULE_QUEUE)
        .with_second_port(path.address.port() == 2)
        .with_service_level(path.address.service_level());
    cx::RocePath::zeroed()
        .with_path(common)
        .with_tagged(path.roce.vlan_index.is_some())
        .with_vlan_index(path.roce.vlan_index.unwrap_or(0))
        .with_destination_mac(path.roce.destination)
        .path()
}

/// What the QP has to do with frames, if it is an Ethernet QP.
fn decode_ethernet(device: &Device, context: cx::QpContext) -> Checked<Option<Box<EthernetQp>>> {
    let is_ethernet = context.shared().service() == Service::MLX
        && context.primary_path().link_type() == cx::LINK_TYPE_ETHERNET
        && device.params.config.can_be_ethernet();
    if !is_ethernet {
        return Ok(None);
    }
    let (caps, qp) = (&device.params.caps, EthernetQp::new(context));
    require!(
        caps.keep_fcs() || !qp.keep_fcs,
        BadParameter,
        "keeping the FCS was not offered"
    );
    if let Some(rss) = qp.rss {
        let hashes_udp = rss.udp_ipv4() || rss.udp_ipv6();
        let bases = rss.base_qpn() | if hashes_udp { rss.udp_base_qpn() } else { 0 };
        require!(
            rss.log_qps() <= caps.log_max_rss_qps() && bases % (1 << rss.log_qps()) == 0,
            BadParameter,
            "RSS over 2^{} QPs, which are too many or not aligned",
            rss.log_qps()
        );
        require!(
            rss.function().name().is_some() && (caps.udp_rss() || !hashes_udp),
            BadParameter,
            "this hash was not offered"
        );
    }
    Ok(Some(Box::new(qp)))
}

pub(super) struct Qps;

impl QpHal for Qps {
    fn decode_resources(
        &self,
        device: &Device,
        shared: &QpContext,
        _: u32,
    ) -> Checked<QpResources> {
        let context = cx::QpContext::zeroed().with_shared(*shared);

        check_user_page(device, shared.uar())?;
        require!(
            !context.inline_receive(),
            BadParameter,
            "inline receive is not emulated"
        );
        let ring = ring(context.pages(), u32::from(context.page_offset()) * 64);
        let mut sq = WqLayout::new(ring, 0, shared.log_sq_size(), shared.log_sq_stride());
        let mut rq = WqLayout::new(ring, 0, shared.log_rq_size(), shared.log_rq_stride());

        let ethernet = decode_ethernet(device, context)?;
        let has_sq = ethernet.as_ref().is_none_or(|it| it.rss.is_none());
        // Without a receive queue, mlx4_ib leaves nonsense in its size and stride, and mlx4_en in
        // the address of its record. That looks like a raw packet QP with one slot, but for this.
        let is_of_verbs = shared.log_ack_request_frequency() != 0;
        let has_rq = !shared.has_srq()
            && shared.service() != Service::XRC
            && context.record() != 0
            && (ethernet.is_none() || has_sq && (rq.log_size != 0 || is_of_verbs));
        if has_rq {
            check_queue_size(rq.log_size, device.params.caps.log_max_qp_size())?;
            if rq.stride() > sq.stride() {
                sq.start = rq.size() * rq.stride();
            } else {
                rq.start = sq.size() * sq.stride();
            }
        }
        if has_sq && device.has_quirk(Quirk::Prefetch) && !context.no_prefetch() {
            send_queue::check_stamps(&device.memory, &sq)?;
        }
        Ok(QpResources {
            pd: context.pd(),
            xrcd: context.xrcd(),
            fast_registration: context.fast_registration(),
            signal_all: false,
            misnamed_receive: None,
            sq: has_sq.then(|| SendQueue::boxed(sq, ethernet.is_some())),
            ethernet,
            rq: has_rq.then(|| {
                ReceiveQueue::boxed(
                    Format::ConnectXRq,
                    rq,
                    DoorbellRecord::Bus(context.record()),
                )
            }),
        })
    }

    fn trace_context(&self, tracer: Tracer, shared: QpContext) {
        let context = cx::QpContext::zeroed().with_shared(shared);
        if context.rss() {
            tracer.input(cx::RssContext::zeroed().with_qp(context));
        } else {
            tracer.input(context);
        }
    }

    fn decode_paths(&self, shared: &QpContext) -> Paths {
        let context = cx::QpContext::zeroed().with_shared(*shared);
        let roce = cx::RoceContext::zeroed().with_qp(context);
        Paths {
            roce: RoceSettings {
                is_v2: roce.version() == cx::RoceVersion::V2,
                udp_source_port: roce.udp_source_port(),
            },
            primary: decode_path(context.primary_path()),
            alternate: decode_path(context.alternate_path()),
            rnr_retry: context.rnr_retry(),
        }
    }

    fn encode_paths(&self, shared: QpContext, paths: &Paths) -> QpContext {
        cx::QpContext::zeroed()
            .with_shared(shared)
            .with_primary_path(encode_path(&paths.primary))
            .with_alternate_path(encode_path(&paths.alternate))
            .with_rnr_retry(paths.rnr_retry)
            .shared()
    }

    fn translate_mask(&self, mask: OptionalParams) -> OptionalParams {
        mask.with_port(mask.schedule_queue())
    }

    fn zero_byte_count(&self) -> u64 {
        1 << 31
    }

    fn checks_virtual_lane(&self) -> bool {
        true
    }

    fn has_masked_atomics(&self) -> bool {
        true
    }

    fn decode_masked_compare_swap(&self, segments: &mut Segments) -> Result<Atomic, Syndrome> {
        let masked: MaskedAtomicSegment = segments.take()?;
        Ok(Atomic::CompareSwap {
            compare: masked.operands().compare(),
            compare_mask: masked.compare_mask(),
            swap: masked.operands().swap_or_add(),
            swap_mask: masked.swap_mask(),
        })
    }

    fn decode_lso(&self, wqe: &Wqe, segments: &mut Segments) -> Result<Lso, Syndrome> {
        let lso: LsoSegment = segments.peek();
        let (end, mss) = (
            LsoSegment::SIZE + usize::from(lso.header_size()),
            usize::from(lso.segment_size()),
        );
        let headers = segments.bytes(end.next_multiple_of(UNIT))?[LsoSegment::SIZE..end].to_vec();
        // mlx4_en calls every header big.
        let is_misflagged =
            wqe.big_header != (end > PREFETCH_SIZE) && !(wqe.is_frame && wqe.big_header);
        if mss == 0 || is_misflagged {
            return Err(Syndrome::LOCAL_QP_OPERATION);
        }
        Ok(Lso { headers, mss })
    }

    fn change_mpt(
        &self,
        device: &mut Device,
        who: Accessor,
        opcode: SendOpcode,
        segments: &mut Segments,
    ) -> Result<(), Syndrome> {
        let memory = &device.memory;
        let changed = match opcode {
            SendOpcode::FAST_REGISTER => fast_register(memory, who, &segments.take()?),
            _ => memory.invalidate(who, segments.take::<InvalidateSegment>()?.key(), false),
        };
        changed.map_err(|error| device.fail_wqe(error, Syndrome::WINDOW_BIND))
    }
}
