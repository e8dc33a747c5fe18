// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The front end of InfiniHost: Tavor, and the mem-free Arbel and Sinai.

mod chain;
mod registers;

use std::ops::Range;

use hca::{
    command::{Opcode, Status},
    firmware::{DeviceCaps, InitHca, QueryFw, TABLE_BASE_MASK},
    infinihost::{
        self as ih, ArbelSrqContext, CqContext, Cqe, CqeOpcode, EqContext, RecordKind,
        TavorDatagramSegment, TavorSrqContext,
    },
    qp::{AddressVector, OptionalParams, QpContext},
    wqe::{DatagramSegment, UNIT},
    Layout, PAGE_SHIFT,
};

use self::chain::{Chain, Style};
use super::{
    check_queue_size, common_caps,
    recorded::{Format, Geometry, RecordedQueue},
    FrontEnd,
};
use crate::{
    adapter::{
        Access, Adapter, Completion, Consumer, Cq, Device, Eq, Fault, Memory, Outcome, Record,
        Requester, Ring, Slots, Tables, DDR_SIZE, DDR_START,
    },
    bus::Buffer,
    config::Quirk,
    firmware::{Command, Mailbox, Reply, Stage},
    subnet::Extra,
    trace::Tracer,
    transport::{Path, Paths, Resources, Srq},
    violation::Checked,
    Config,
};

const LOG_UAR_AREA_MIB: u8 = 3;
/// End-to-end contexts serve reliable datagrams, which no driver uses.
const EEC_SIZE: u16 = 256;
const EXTENDED_EEC_SIZE: u16 = 32;
/// Tavor's firmware lives at the top of DDR.
const FIRMWARE_START: u64 = DDR_START + DDR_SIZE - (6 << 20);
const DDR_END: u64 = DDR_START + DDR_SIZE - 1;

pub(super) struct InfiniHost {
    pub(super) mem_free: bool,
}

fn slots(key: u32, pd: u32, start: u64, log_count: u8) -> Slots {
    Slots {
        ring: Ring::Region { key, pd, start },
        log_count,
        stride: Cqe::SIZE,
    }
}

/// An Arbel doorbell record, by its index among those of a UAR.
fn record(device: &Device, uar: u32, index: u32, kind: RecordKind, queue: u32) -> Checked<Record> {
    let log_bytes = device.init.log_uar_context_pages() + PAGE_SHIFT;
    let offset = u64::from(index) * ih::Record::SIZE as u64;
    let inside = uar >> device.init.log_uars() == 0 && offset >> log_bytes == 0;
    require!(
        inside,
        BadParameter,
        "there is no record {index:#x} in UAR {uar}"
    );
    let address = device
        .init
        .uar_context_base()
        .wrapping_add((u64::from(uar) << log_bytes) + offset);
    Ok(Record::Tagged {
        address,
        kind,
        queue,
    })
}

fn decode_path(path: ih::Path) -> Path {
    Path {
        address: path.address(),
        pkey_index: path.pkey_index(),
        ack_timeout: path.ack_timeout(),
    }
}

fn encode_path(path: &Path, rnr_retry: u8) -> ih::Path {
    ih::Path::zeroed()
        .with_address(path.address)
        .with_pkey_index(path.pkey_index)
        .with_ack_timeout(path.ack_timeout)
        .with_rnr_retry(rnr_retry)
}

fn query_ddr(adapter: &Adapter, command: &Command) -> Reply {
    adapter.require_stage(Stage::Running..=Stage::Open)?;
    let ddr = ih::Ddr::zeroed().with_start(DDR_START).with_end(DDR_END);
    adapter
        .device
        .outbox(command)?
        .put(&ddr.with_hidden(adapter.device.config.hidden_ddr))
}

/// Arbel: firmware may use memory on the board, which the host never sees.
fn enable_memory(adapter: &Adapter, command: &Command) -> Reply {
    if !adapter.device.config.has_quirk(Quirk::OnboardMemory) {
        return Err(Status::LAM_NOT_PRESENT.into());
    }
    adapter.require_stage(Stage::Reset..=Stage::Reset)?;
    let ddr = ih::Ddr::zeroed().with_start(DDR_START).with_end(DDR_END);
    adapter.device.outbox(command)?.put(&ddr.with_hidden(true))
}

impl FrontEnd for InfiniHost {
    fn msix_vectors(&self) -> usize {
        32
    }

    fn bar_sizes(&self, config: &Config) -> [u64; 2] {
        [
            1 << (20 + LOG_UAR_AREA_MIB),
            if self.mem_free || config.hidden_ddr || config.has_quirk(Quirk::DdrWithoutBar) {
                0
            } else {
                DDR_SIZE
            },
        ]
    }

    fn read_register(&self, adapter: &mut Adapter, offset: usize) -> Option<u32> {
        registers::read_tavor(adapter, offset).filter(|_| !self.mem_free)
    }

    fn write_register(&self, adapter: &mut Adapter, offset: usize, value: u32) -> Option<Checked> {
        let write = if self.mem_free {
            registers::write_arbel
        } else {
            registers::write_tavor
        };
        write(&mut adapter.device.events, offset, value)
    }

    fn write_doorbell(
        &self,
        adapter: &mut Adapter,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked> {
        let doorbell = registers::doorbell(self.mem_free, offset & !4)?;
        Some(if offset & 4 == 0 {
            Ok(())
        } else {
            doorbell(adapter, page, words)
        })
    }

    fn command(&self, adapter: &mut Adapter, command: &Command) -> Option<Reply> {
        Some(match (command.opcode, self.mem_free) {
            (Opcode::SYS_EN, false) => adapter.change_stage(Stage::Reset, Stage::Running),
            (Opcode::SYS_DIS, false) => adapter.change_stage(Stage::Running, Stage::Reset),
            (Opcode::QUERY_DDR, false) => query_ddr(adapter, command),
            (Opcode::ENABLE_LAM, true) => enable_memory(adapter, command),
            (Opcode::SYS_DIS | Opcode::DISABLE_LAM, true)
                if adapter.device.config.has_quirk(Quirk::OnboardMemory) =>
            {
                Err(Status::BAD_OP.into())
            }
            _ => return None,
        })
    }

    fn describe_firmware(&self, _: &Config, common: QueryFw) -> QueryFw {
        // These chips give addresses in a space of their own, which drivers must mask.
        const CONTROL_BASE: u64 = 0xf_d000_0000;
        let common = common.with_error_buffer(CONTROL_BASE + common.error_buffer());
        if !self.mem_free {
            return common
                .with_pages(0)
                .with_ddr_start(FIRMWARE_START)
                .with_ddr_end(DDR_END);
        }
        common
            .with_clear_interrupt(CONTROL_BASE + ih::CLEAR_INTERRUPT as u64)
            .with_eq_arm(CONTROL_BASE + registers::EQ_ARM as u64)
            .with_eq_consumer_indices(CONTROL_BASE + registers::EQ_CONSUMER_INDICES as u64)
    }

    fn caps(&self, config: &Config) -> DeviceCaps {
        let caps = common_caps(config)
            .with_static_rates(match config.has_quirk(Quirk::NoRateMask) {
                true => 0,
                false => ih::ALL_STATIC_RATES,
            })
            .with_log_uar_area_mib(LOG_UAR_AREA_MIB)
            .with_log_max_qps(18)
            .with_log_reserved_qps(10)
            .with_log_max_srqs(10)
            .with_log_reserved_srqs(4)
            .with_log_max_cq_size(17)
            .with_log_max_eqs(6)
            .with_log_max_mpts(20)
            .with_log_max_mtt_segments(24)
            .with_log_max_responder_total(20)
            .with_log_max_group_members(6)
            .with_max_send_segments(59)
            .with_responder_entry_size(EEC_SIZE)
            .with_aux_entry_size(EXTENDED_EEC_SIZE)
            .with_alt_entry_size(32)
            .with_eq_entry_size(64)
            .with_cq_entry_size(64)
            .with_uar_scratch_entry_size(32);
        if self.mem_free {
            caps.with_max_receive_segments(30)
                .with_srq_entry_size(64)
                .with_max_icm_size(1 << 38)
        } else {
            caps.with_log_max_address_vectors(20)
                .with_srq_entry_size(32)
                .with_max_receive_wqe_size(0)
                .with_mtt_entry_size(0)
                .with_mpt_entry_size(0)
        }
    }

    fn context_space(&self, icm_size: u64) -> Range<u64> {
        if self.mem_free {
            0..icm_size
        } else {
            DDR_START..FIRMWARE_START
        }
    }

    fn extend_tables(&self, caps: &DeviceCaps, init: &InitHca, tables: &mut Tables) -> Checked {
        require!(
            init.log_uar_page_size() == 0,
            BadParameter,
            "UAR pages other than 4 KiB are not emulated"
        );
        let records_fit = init.log_uars() <= 20 + LOG_UAR_AREA_MIB - PAGE_SHIFT
            && init.log_uar_context_pages() <= 7;
        require!(
            records_fit,
            BadParameter,
            "too many UARs, or too many records for each"
        );

        let responder = (ih::RESPONDER_ENTRY_SIZE as u64) << init.log_qps();
        tables.add_other("RDB", init.responder_base() & TABLE_BASE_MASK, responder);
        let scratch = u64::from(caps.uar_scratch_entry_size()) << init.log_uars();
        tables.add_other("UAR scratch", init.uar_scratch_base(), scratch);
        // On Tavor, ib_mthca gives the unused end-to-end contexts no room.
        if self.mem_free {
            let records = 1 << (init.log_uars() + init.log_uar_context_pages() + PAGE_SHIFT);
            tables.add_other("UAR context", init.uar_context_base(), records);
            for (name, base, entry_size) in [
                ("EEC", init.eec_base(), EEC_SIZE),
                ("extended EEC", init.aux_base(), EXTENDED_EEC_SIZE),
            ] {
                let size = u64::from(entry_size) << init.log_eecs();
                tables.add_other(name, base & TABLE_BASE_MASK, size);
            }
        }
        Ok(())
    }

    fn decode_eq(&self, _: &Device, mailbox: &Mailbox) -> Checked<Eq> {
        let context: EqContext = mailbox.get();
        require!(
            context.translated(),
            BadParameter,
            "rings at physical addresses are not emulated"
        );
        let (pd, armed) = match self.mem_free {
            true => (context.arbel_pd(), ih::ARBEL_EQ_ARMED),
            false => (context.tavor_pd(), ih::TAVOR_EQ_ARMED),
        };
        let vector = context
            .interrupt()
            .checked_sub(ih::FIRST_MSIX_INTERRUPT)
            .map(u16::from);
        Ok(Eq::new(
            slots(context.key(), pd, context.start(), context.log_size()),
            vector,
            context.state() == armed,
        ))
    }

    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, cqn: u32) -> Checked<Cq> {
        let context: CqContext = mailbox.get();
        require!(
            context.translated(),
            BadParameter,
            "rings at physical addresses are not emulated"
        );
        require!(
            context.cqn() == cqn,
            BadParameter,
            "the context is that of CQ {:#x}",
            context.cqn()
        );
        let consumer = match self.mem_free {
            true => Consumer::Record(record(
                device,
                context.uar(),
                context.consumer_record(),
                RecordKind::CQ_CONSUMER,
                cqn,
            )?),
            false => Consumer::Counted(0),
        };
        let slots = slots(
            context.key(),
            context.pd(),
            context.start(),
            context.log_size(),
        );
        Ok(Cq::new(
            slots,
            context.eqn().into(),
            context.uar(),
            consumer,
        ))
    }

    fn decode_resize(&self, old: &Slots, mailbox: &Mailbox) -> Slots {
        let context: CqContext = mailbox.get();
        let pd = if let Ring::Region { pd, .. } = old.ring {
            pd
        } else {
            0
        };
        slots(context.key(), pd, context.start(), context.log_size())
    }

    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, srqn: u32) -> Checked<Srq> {
        let (queue, pd, uar, limit, context) = if self.mem_free {
            let context: ArbelSrqContext = mailbox.get();
            check_queue_size(context.log_size(), device.caps.log_max_srq_size() + 1)?;
            let ring = Ring::Region {
                key: context.key(),
                pd: context.pd(),
                start: context.wqe_base(),
            };
            let geometry = Geometry::new(ring, 0, context.log_size(), context.log_stride());
            let record = record(
                device,
                context.uar(),
                context.record(),
                RecordKind::SRQ,
                srqn,
            )?;
            let queue = RecordedQueue::boxed(Format::ArbelSrq, geometry, record);
            (
                queue,
                context.pd(),
                context.uar(),
                context.limit(),
                context.to_bytes().into(),
            )
        } else {
            let context: TavorSrqContext = mailbox.get();
            let stride = usize::from(context.stride()) * UNIT;
            require!(
                stride.is_power_of_two() && stride <= device.caps.max_send_wqe_size().into(),
                BadParameter,
                "an SRQ with requests of {stride} bytes"
            );
            let ring = Ring::Region {
                key: context.key(),
                pd: context.pd(),
                start: u64::from(context.wqe_base()) << 32,
            };
            let queue = Chain::boxed(
                ring,
                Style::TavorShared {
                    size: context.stride(),
                },
            );
            (
                queue,
                context.pd(),
                context.uar(),
                context.limit(),
                context.to_bytes().into(),
            )
        };
        Ok(Srq {
            queue,
            pd,
            uar,
            cqn: 0,
            xrcd: 0,
            limit,
            context,
            failed: false,
        })
    }

    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply {
        if self.mem_free {
            mailbox.put(
                &ArbelSrqContext::read_from(&srq.context)
                    .with_limit(srq.limit)
                    .with_posted(posted),
            )
        } else {
            mailbox.put(
                &TavorSrqContext::read_from(&srq.context)
                    .with_limit(srq.limit)
                    .with_posted(posted),
            )
        }
    }

    fn decode_resources(
        &self,
        device: &Device,
        shared: &QpContext,
        qpn: u32,
    ) -> Checked<Resources> {
        let context = ih::QpContext::zeroed().with_shared(*shared);

        let ring = Ring::Region {
            key: context.wqe_key(),
            pd: context.pd(),
            start: u64::from(context.wqe_base()) << 32,
        };
        let mut misnamed_receive = None;
        let (sq, rq) = if self.mem_free {
            let geometry = Geometry::new(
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
                    geometry,
                    record: sq_record,
                },
            );
            let geometry = Geometry::new(
                ring,
                context.rq_start(),
                shared.log_rq_size(),
                shared.log_rq_stride(),
            );
            if device.config.has_quirk(Quirk::ReceiveUnderflow) && !shared.has_srq() {
                let last = geometry.address(geometry.size() - 1);
                misnamed_receive = Some((last, geometry.start.wrapping_sub(1)));
            }
            let rq_record = record(
                device,
                shared.uar(),
                context.rq_record(),
                RecordKind::RECEIVE_QUEUE,
                qpn,
            )?;
            (
                sq,
                RecordedQueue::boxed(Format::ArbelRq, geometry, rq_record),
            )
        } else {
            (
                Chain::boxed(ring, Style::TavorSend),
                Chain::boxed(ring, Style::TavorReceive),
            )
        };
        Ok(Resources {
            pd: context.pd(),
            xrcd: 0,
            fast_registration: false,
            signal_all: context.signal_all_sends(),
            misnamed_receive,
            sq: Some(sq),
            rq: (!shared.has_srq()).then_some(rq),
        })
    }

    fn trace_qp(&self, tracer: Tracer, shared: QpContext) {
        tracer.input(ih::QpContext::zeroed().with_shared(shared));
    }

    fn decode_paths(&self, shared: &QpContext) -> Paths {
        let context = ih::QpContext::zeroed().with_shared(*shared);
        Paths {
            primary: decode_path(context.primary_path()),
            alternate: decode_path(context.alternate_path()),
            rnr_retry: context.primary_path().rnr_retry(),
        }
    }

    fn encode_paths(&self, shared: QpContext, paths: &Paths) -> QpContext {
        ih::QpContext::zeroed()
            .with_shared(shared)
            .with_primary_path(encode_path(&paths.primary, paths.rnr_retry))
            .with_alternate_path(encode_path(&paths.alternate, paths.rnr_retry))
            .shared()
    }

    fn check_static_rate(&self, device: &Device, code: u8) -> Checked {
        let supported = match device.caps.static_rates() {
            0 if device.config.model.is_sinai() => ih::ALL_STATIC_RATES,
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

    fn translate_marks(&self, marked: OptionalParams) -> OptionalParams {
        marked.with_rnr_retry(marked.primary_rnr_retry())
    }

    fn decode_datagram(
        &self,
        memory: &Memory,
        who: Requester,
        segment: &[u8],
    ) -> Result<DatagramSegment, Fault> {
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

    fn write_cqe(&self, entry: &Buffer, completion: &Completion, _: Option<u64>, owner: bool) {
        let cqe = Cqe::zeroed()
            .with_qpn(completion.qpn)
            .with_wqe(completion.wqe)
            .with_owner(owner);
        entry.store(&match completion.outcome {
            Outcome::Sent { opcode, length } => cqe
                .with_is_send(true)
                .with_send_opcode(opcode)
                .with_length(length),
            Outcome::Failed {
                is_send,
                syndrome,
                doorbells,
                ..
            } => cqe
                .with_opcode(if is_send {
                    CqeOpcode::SEND_ERROR
                } else {
                    CqeOpcode::RECEIVE_ERROR
                })
                .with_syndrome(syndrome)
                .with_doorbell_count(doorbells),
            Outcome::Received(arrival) => {
                let cqe = match arrival.extra {
                    Extra::Immediate(data) if arrival.is_write => cqe
                        .with_opcode(CqeOpcode::WRITE_ONLY_IMMEDIATE)
                        .with_immediate(data),
                    Extra::Immediate(data) => cqe
                        .with_opcode(CqeOpcode::SEND_ONLY_IMMEDIATE)
                        .with_immediate(data),
                    _ => cqe
                        .with_opcode(CqeOpcode::SEND_ONLY)
                        .with_pkey_index(arrival.pkey_index.into()),
                };
                let checksum = if arrival.ip.all_ok { u8::MAX } else { 0 };
                cqe.with_length(arrival.length)
                    .with_ip_ok(arrival.ip.header_ok)
                    .with_checksum_high(checksum)
                    .with_checksum_low(checksum)
                    .with_source_qpn(arrival.source_qpn)
                    .with_slid(arrival.slid)
                    .with_service_level(arrival.service_level)
                    .with_path_bits(arrival.path_bits)
                    .with_has_grh(arrival.has_grh)
            }
        });
    }
}
