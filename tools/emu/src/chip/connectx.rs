// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The front end of ConnectX.

mod firmware;
mod send_queue;

use std::ops::Range;

use hca::{
    connectx::{self as cx, CqContext, Cqe, CqeOpcode, EqContext, RingPages, SrqContext},
    firmware::{DeviceCaps, InitHca, QueryFw},
    qp::{OptionalParams, QpContext, Service},
    registers::CQ_DOORBELL,
    Layout, PAGE_SHIFT,
};

use self::send_queue::SendQueue;
use super::{
    check_queue_size,
    recorded::{Format, Geometry, RecordedQueue},
    FrontEnd,
};
use crate::{
    adapter::{
        Adapter, Completion, Consumer, Cq, Device, Eq, Moderation, Outcome, Record, Ring, Slots,
        Tables,
    },
    bus::Buffer,
    config::Quirk,
    firmware::{Command, Mailbox, Reply},
    subnet::Extra,
    trace::Tracer,
    transport::{Path, Paths, Resources, Srq},
    violation::Checked,
    Config,
};

const LOG_UAR_AREA_MIB: u8 = 2;
const UAR_PAGES: u32 = 1 << (20 + LOG_UAR_AREA_MIB - PAGE_SHIFT);
const LOG_BLUEFLAME_REGISTER: u8 = 9;
/// In the control BAR, on a page of its own, since user space may map it.
const CLOCK: usize = 0x7_8f50;
/// Requests alternate between the halves of a register.
const BLUEFLAME_BUFFER: usize = 1 << (LOG_BLUEFLAME_REGISTER - 1);

/// The share of the system's EQs that the physical function gets, where firmware has such a count.
pub(crate) const FUNCTION_EQS: Range<u32> = 36..100;

pub(super) struct ConnectX;

fn ring(pages: RingPages, start: u32) -> Ring {
    let page_shift = (pages.log_page_size() + PAGE_SHIFT).into();
    Ring::Pages {
        mtt_address: pages.mtt_offset(),
        page_shift,
        start: start.into(),
    }
}

/// `page_offset` is in units of 32 bytes.
fn slots(pages: RingPages, page_offset: u8, log_count: u8, stride: usize) -> Slots {
    Slots {
        ring: ring(pages, u32::from(page_offset) * 32),
        log_count,
        stride,
    }
}

fn stride(large: bool) -> usize {
    Cqe::SIZE << u8::from(large)
}

/// mlx4 keeps queues off the pages of EQ doorbells, unless QUERY_FUNC has given it its first UAR.
fn first_user_page(device: &Device) -> u32 {
    match device.caps.system_eqs() {
        0 => cx::EQ_UARS as u32,
        _ => device.caps.reserved_uars().into(),
    }
}

fn check_user_page(device: &Device, uar: u32) -> Checked {
    require!(
        (first_user_page(device)..UAR_PAGES).contains(&uar),
        BadParameter,
        "UAR {uar} is not for queues"
    );
    Ok(())
}

fn decode_path(path: cx::Path) -> Path {
    let address = path
        .address()
        .with_port(1 + u8::from(path.second_port()))
        .with_service_level(path.service_level());
    Path {
        address,
        pkey_index: path.pkey_index(),
        ack_timeout: path.ack_timeout(),
    }
}

fn encode_path(path: &Path) -> cx::Path {
    cx::Path::zeroed()
        .with_address(path.address.with_port(0).with_service_level(0))
        .with_pkey_index(path.pkey_index)
        .with_ack_timeout(path.ack_timeout)
        .with_schedule_queue(cx::DEFAULT_SCHEDULE_QUEUE)
        .with_second_port(path.address.port() == 2)
        .with_service_level(path.address.service_level())
}

/// The EQ whose doorbell is at `offset` in `page`.
fn eq_at(page: u32, offset: usize) -> Option<u32> {
    let offset = offset
        .checked_sub(cx::EQ_DOORBELLS)
        .filter(|offset| offset % cx::EQ_DOORBELL_STRIDE == 0)?;
    let slot = Some(offset / cx::EQ_DOORBELL_STRIDE).filter(|&slot| slot < cx::EQS_PER_UAR)?;
    Some(page * cx::EQS_PER_UAR as u32 + slot as u32)
}

impl FrontEnd for ConnectX {
    fn msix_vectors(&self) -> usize {
        64
    }

    fn bar_sizes(&self, _: &Config) -> [u64; 2] {
        // Each UAR page has a BlueFlame page in the upper half.
        [u64::from(2 * UAR_PAGES) << PAGE_SHIFT, 0]
    }

    fn read_register(&self, adapter: &mut Adapter, offset: usize) -> Option<u32> {
        match offset {
            cx::OWNERSHIP => Some(std::mem::replace(&mut adapter.claimed, true).into()),
            cx::FLASH_SEMAPHORE => Some(0),
            CLOCK => Some((adapter.device.clock()? >> 32) as u32),
            _ if offset == CLOCK + 4 => Some(adapter.device.clock()? as u32),
            _ => None,
        }
    }

    fn write_register(&self, adapter: &mut Adapter, offset: usize, value: u32) -> Option<Checked> {
        ((offset, value) == (cx::OWNERSHIP, 0)).then(|| {
            adapter.claimed = false;
            Ok(())
        })
    }

    fn write_doorbell(
        &self,
        adapter: &mut Adapter,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked> {
        let qpn = cx::SendDoorbell::from_words([words[1]]).qpn();
        if let Some(uar) = page.checked_sub(UAR_PAGES) {
            // The request is in its ring too, so the word with the QP's number serves as a doorbell.
            let names_qp =
                offset % BLUEFLAME_BUFFER == cx::ControlSegment::FIELD.blueflame_qpn.offset;
            let offered = adapter.device.caps.blueflame();
            return offered.then(|| {
                if names_qp {
                    adapter.ring(uar, qpn, true, words)
                } else {
                    Ok(())
                }
            });
        }
        if page < first_user_page(&adapter.device)
            || page < cx::EQ_UARS as u32 && offset >= cx::EQ_DOORBELLS
        {
            let (eqn, doorbell) = (eq_at(page, offset)?, cx::EqDoorbell::from_words([words[1]]));
            let events = &mut adapter.device.events;
            let acknowledged = events.acknowledge(eqn, doorbell.consumer_index());
            return Some(acknowledged.and_then(|()| {
                if doorbell.arm() {
                    events.arm(eqn)
                } else {
                    Ok(())
                }
            }));
        }
        match offset {
            cx::SEND_DOORBELL => Some(adapter.ring(page, qpn, true, words)),
            CQ_DOORBELL => Some(Ok(())),
            _ if offset == CQ_DOORBELL + 4 => {
                let arm = cx::CqDoorbell::from_words(words);
                Some(adapter.device.arm_cq(
                    page,
                    arm.cqn(),
                    arm.command(),
                    arm.sequence(),
                    arm.consumer_index(),
                ))
            }
            _ => None,
        }
    }

    fn command(&self, adapter: &mut Adapter, command: &Command) -> Option<Reply> {
        firmware::command(adapter, command)
    }

    fn describe_firmware(&self, config: &Config, common: QueryFw) -> QueryFw {
        let (bar, offset) = config.profile.clear_interrupt;
        common
            .with_interface_revision(3)
            .with_clock(CLOCK as u64)
            .with_clear_interrupt(offset as u64)
            .with_clear_interrupt_bar(bar / 2)
    }

    fn caps(&self, config: &Config) -> DeviceCaps {
        firmware::caps(config)
    }

    fn extend_tables(&self, caps: &DeviceCaps, init: &InitHca, tables: &mut Tables) -> Checked {
        firmware::extend_tables(caps, init, tables)
    }

    fn decode_eq(&self, device: &Device, mailbox: &Mailbox) -> Checked<Eq> {
        let context: EqContext = mailbox.get();
        let slots = slots(
            context.pages(),
            context.page_offset(),
            context.log_size(),
            stride(device.init.eqe_64()),
        );
        Ok(Eq::new(
            slots,
            Some(context.vector()),
            context.state() == cx::EQ_ARMED,
        ))
    }

    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, _: u32) -> Checked<Cq> {
        let context: CqContext = mailbox.get();
        let plain = !(context.collapsed() || context.ignore_overrun());
        require!(
            plain,
            BadParameter,
            "collapsing and ignoring overruns were not offered"
        );
        require!(
            context.record() % 8 == 0,
            BadParameter,
            "record at {:#x}",
            context.record()
        );
        check_user_page(device, context.uar())?;
        let slots = slots(
            context.pages(),
            context.page_offset(),
            context.log_size(),
            stride(device.init.cqe_64()),
        );
        let consumer = Consumer::Record(Record::Bus(context.record()));
        let mut cq = Cq::new(slots, context.eqn().into(), context.uar(), consumer);
        // mlx4 passes on a user's wish for timestamps whether or not firmware has them.
        cq.timestamps = context.timestamps();
        cq.moderation = Moderation::from(context);
        Ok(cq)
    }

    fn decode_resize(&self, old: &Slots, mailbox: &Mailbox) -> Slots {
        let context: CqContext = mailbox.get();
        slots(
            context.pages(),
            context.page_offset(),
            context.log_size(),
            old.stride,
        )
    }

    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, _: u32) -> Checked<Srq> {
        let context: SrqContext = mailbox.get();
        check_queue_size(context.log_size(), device.caps.log_max_srq_size())?;
        let ring = ring(context.pages(), u32::from(context.page_offset()) * 64);
        let geometry = Geometry::new(ring, 0, context.log_size(), context.log_stride());
        Ok(Srq {
            queue: RecordedQueue::boxed(
                Format::ConnectXSrq,
                geometry,
                Record::Bus(context.record()),
            ),
            pd: context.pd(),
            uar: 0,
            cqn: context.cqn(),
            xrcd: context.xrcd(),
            limit: context.limit(),
            context: context.to_bytes().into(),
            failed: false,
        })
    }

    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply {
        mailbox.put(
            &SrqContext::read_from(&srq.context)
                .with_limit(srq.limit)
                .with_posted(posted),
        )
    }

    fn decode_resources(&self, device: &Device, shared: &QpContext, _: u32) -> Checked<Resources> {
        let context = cx::QpContext::zeroed().with_shared(*shared);

        check_user_page(device, shared.uar())?;
        require!(
            !context.inline_receive(),
            BadParameter,
            "inline receive is not emulated"
        );
        let ring = ring(context.pages(), u32::from(context.page_offset()) * 64);
        let mut sq = Geometry::new(ring, 0, shared.log_sq_size(), shared.log_sq_stride());
        let mut rq = Geometry::new(ring, 0, shared.log_rq_size(), shared.log_rq_stride());

        // Without a receive queue, mlx4 leaves nonsense in its size and stride.
        let has_rq = !shared.has_srq() && shared.service() != Service::XRC && context.record() != 0;
        if has_rq {
            check_queue_size(rq.log_size, device.caps.log_max_qp_size())?;
            if rq.stride() > sq.stride() {
                sq.start = rq.size() * rq.stride();
            } else {
                rq.start = sq.size() * sq.stride();
            }
        }
        if device.config.has_quirk(Quirk::Prefetch) && !context.no_prefetch() {
            send_queue::check_stamps(&device.memory, &sq)?;
        }
        Ok(Resources {
            pd: context.pd(),
            xrcd: context.xrcd(),
            fast_registration: context.fast_registration(),
            signal_all: false,
            misnamed_receive: None,
            sq: Some(Box::new(SendQueue::new(sq))),
            rq: has_rq.then(|| {
                RecordedQueue::boxed(Format::ConnectXRq, rq, Record::Bus(context.record()))
            }),
        })
    }

    fn trace_qp(&self, tracer: Tracer, shared: QpContext) {
        tracer.input(cx::QpContext::zeroed().with_shared(shared));
    }

    fn decode_paths(&self, shared: &QpContext) -> Paths {
        let context = cx::QpContext::zeroed().with_shared(*shared);
        Paths {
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

    fn translate_marks(&self, marked: OptionalParams) -> OptionalParams {
        marked.with_port(marked.schedule_queue())
    }

    fn write_cqe(
        &self,
        entry: &Buffer,
        completion: &Completion,
        timestamp: Option<u64>,
        owner: bool,
    ) {
        let cqe = Cqe::zeroed()
            .with_qpn(completion.qpn)
            .with_wqe_index(completion.wqe as u16)
            .with_owner(owner);
        let cqe = match completion.outcome {
            Outcome::Sent { opcode, length } => cqe
                .with_is_send(true)
                .with_send_opcode(opcode)
                .with_length(length),
            Outcome::Failed {
                is_send,
                syndrome,
                srqn,
                ..
            } => cqe
                .with_is_send(is_send)
                .with_opcode(CqeOpcode::ERROR)
                .with_syndrome(syndrome)
                .with_source_qpn(srqn),
            Outcome::Received(arrival) => {
                let (opcode, word) = match arrival.extra {
                    Extra::None => (CqeOpcode::SEND, arrival.pkey_index.into()),
                    Extra::Immediate(data) if arrival.is_write => {
                        (CqeOpcode::WRITE_IMMEDIATE, data)
                    }
                    Extra::Immediate(data) => (CqeOpcode::SEND_IMMEDIATE, data),
                    Extra::Invalidate(key) => (CqeOpcode::SEND_INVALIDATE, key),
                };
                cqe.with_opcode(opcode)
                    .with_immediate(word)
                    .with_length(arrival.length)
                    .with_source_qpn(arrival.source_qpn)
                    .with_slid(arrival.slid)
                    .with_service_level(arrival.service_level)
                    .with_path_bits(arrival.path_bits)
                    .with_has_grh(arrival.has_grh)
                    .with_ipv4(arrival.ip.ipv4)
                    .with_ipv6(arrival.ip.ipv6)
                    .with_ipv4_options(arrival.ip.options)
                    .with_ipv4_fragment(arrival.ip.fragment)
                    .with_tcp(arrival.ip.tcp)
                    .with_udp(arrival.ip.udp)
                    .with_ip_ok(arrival.ip.header_ok)
                    .with_transport_checksum_ok(arrival.ip.all_ok)
                    .with_checksum(if arrival.ip.all_ok { u16::MAX } else { 0 })
            }
        };
        // A timestamp takes the place of the source LID and the service level.
        entry.store(&timestamp.map_or(cqe, |time| {
            cqe.with_timestamp_high((time >> 16) as u32)
                .with_timestamp_low(time as u16)
        }));
    }
}
