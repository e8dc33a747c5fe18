// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The minimal driver's queues.

use hca::{
    command::{modifier::RESET_FROM_ANY_STATE, Opcode, Status},
    connectx::{self as cx, ArmCommand},
    infinihost::{self as ih, Link, RecordKind, LINK_SHIFT},
    qp::{AddressVector, OptionalParams, QpContext, QpMailbox, QpState, Service},
    registers::CQ_DOORBELL,
    wqe::{DataSegment, DatagramSegment, SendFlags, SendOpcode, Syndrome, END_OF_LIST_KEY, UNIT},
    Layout, PAGE_SIZE,
};

use super::{
    driver::{bytes, command, Chip, Host, PD, RECORDS, UAR},
    objects::{Cq, DoorbellRecord, Qp, Region, Srq},
    world::RAM,
};

/// Every work queue has this many slots.
pub(super) const DEPTH: u32 = 16;
pub(super) const SEND_STRIDE: usize = 256;
pub(super) const RECEIVE_STRIDE: usize = 64;
/// The receive queue follows the send queue.
pub(super) const RQ_START: usize = PAGE_SIZE;
pub const QKEY: u32 = 0x1234;

/// A completion, whatever the chip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wc {
    pub is_send: bool,
    pub slot: u32,
    pub error: Option<Syndrome>,
    pub length: u32,
    pub immediate: u32,
    pub doorbells: u16,
    pub is_marker: bool,
    /// As the chip wrote it.
    pub entry: [u8; 32],
}

impl Host {
    pub(super) fn record(&mut self, kind: RecordKind, queue: u32) -> DoorbellRecord {
        let index = self.number() % 512;
        let address = RAM + RECORDS + u64::from(UAR) * PAGE_SIZE as u64 + u64::from(index) * 8;
        self.poke(
            address,
            &ih::Record::zeroed()
                .with_kind(kind)
                .with_queue(queue)
                .to_bytes(),
        );
        DoorbellRecord { index, address }
    }

    pub fn cq_context(&self, cq: &Cq, ring: &Region, log_size: u8) -> Vec<u8> {
        if self.chip == Chip::ConnectX {
            let context = cx::CqContext::zeroed()
                .with_log_size(log_size)
                .with_uar(UAR)
                .with_eqn(self.eqn);
            return bytes(
                &context
                    .with_pages(ring.pages())
                    .with_record(cq.record.address),
            );
        }
        let context = ih::CqContext::zeroed()
            .with_translated(true)
            .with_cqn(cq.number)
            .with_pd(PD)
            .with_key(ring.key);
        bytes(
            &context
                .with_log_size(log_size)
                .with_uar(UAR)
                .with_eqn(self.eqn)
                .with_consumer_record(cq.record.index),
        )
    }

    pub fn create_cq(&mut self, log_size: u8) -> Cq {
        self.must(Opcode::QUERY_HCA, 0, &[]);
        let stride = if self.output::<hca::firmware::InitHca>().cqe_64() {
            64
        } else {
            32
        };
        let number = self.number();
        let (ring, record) = (
            self.entry_ring(log_size, stride),
            self.record(RecordKind::CQ_CONSUMER, number),
        );
        let cq = Cq {
            number,
            ring,
            log_size,
            consumed: 0,
            stride,
            record,
        };
        self.must(
            Opcode::SW2HW_CQ,
            number,
            &self.cq_context(&cq, &ring, log_size),
        );
        cq
    }

    /// ConnectX: creates an unused CQ again, with timestamps.
    pub fn add_timestamps(&mut self, cq: &Cq) {
        let context = cx::CqContext::read_from(&self.cq_context(cq, &cq.ring, cq.log_size));
        self.must(Opcode::HW2SW_CQ, cq.number, &[]);
        self.must(
            Opcode::SW2HW_CQ,
            cq.number,
            &context.with_timestamps(true).to_bytes(),
        );
    }

    /// Asks for a new ring, and returns it. `cq` goes on describing the old one.
    pub fn resize(&mut self, cq: &Cq, log_size: u8) -> Result<Region, Status> {
        let ring = self.entry_ring(log_size, cq.stride);
        let modifier = if self.chip == Chip::ConnectX {
            cx::modifier::RESIZE_CQ
        } else {
            ih::modifier::RESIZE_CQ
        };
        self.run(
            command(Opcode::MODIFY_CQ, modifier, cq.number),
            &self.cq_context(cq, &ring, log_size),
        )?;
        Ok(ring)
    }

    pub fn arm(&self, cq: &Cq, sequence: u8, solicited: bool) {
        if self.chip == Chip::Tavor {
            let command = if solicited {
                ih::CqCommand::ARM_SOLICITED
            } else {
                ih::CqCommand::ARM_NEXT
            };
            return self.tavor_cq(cq, command, u32::MAX);
        }
        let command = if solicited {
            ArmCommand::SOLICITED
        } else {
            ArmCommand::NEXT
        };
        let doorbell = cx::CqDoorbell::zeroed()
            .with_sequence(sequence)
            .with_command(command);
        self.ring(
            UAR,
            CQ_DOORBELL,
            &doorbell
                .with_cqn(cq.number)
                .with_consumer_index(cq.consumed),
        );
    }

    pub fn tavor_cq(&self, cq: &Cq, command: ih::CqCommand, parameter: u32) {
        let doorbell = ih::TavorCqDoorbell::zeroed()
            .with_command(command)
            .with_cqn(cq.number);
        self.ring(UAR, CQ_DOORBELL, &doorbell.with_parameter(parameter));
    }

    pub fn poll_one(&self, cq: &mut Cq) -> Option<Wc> {
        let size = 1 << cq.log_size;
        let offset = ((cq.consumed % size) as usize + 1) * cq.stride - cx::Cqe::SIZE;
        let entry = self.read(&cq.ring, offset, cx::Cqe::SIZE);
        let wc = if self.chip == Chip::ConnectX {
            let cqe = Some(cx::Cqe::read_from(&entry))
                .filter(|cqe| cqe.owner() == (cq.consumed & size != 0))?;
            Wc {
                is_send: cqe.is_send(),
                slot: u32::from(cqe.wqe_index()) % DEPTH,
                error: (cqe.opcode() == cx::CqeOpcode::ERROR).then_some(cqe.syndrome()),
                length: cqe.length(),
                immediate: cqe.immediate(),
                doorbells: 0,
                is_marker: cqe.opcode() == cx::CqeOpcode::RESIZE,
                entry: cqe.to_bytes(),
            }
        } else {
            let cqe = Some(ih::Cqe::read_from(&entry)).filter(|cqe| !cqe.owner())?;
            self.write(&cq.ring, offset, &cqe.with_owner(true).to_bytes());
            let failed = matches!(
                cqe.opcode(),
                ih::CqeOpcode::SEND_ERROR | ih::CqeOpcode::RECEIVE_ERROR
            );
            let is_send = cqe.is_send() || cqe.opcode() == ih::CqeOpcode::SEND_ERROR;
            Wc {
                is_send,
                slot: cqe.wqe() / if is_send { SEND_STRIDE } else { RECEIVE_STRIDE } as u32 % DEPTH,
                error: failed.then_some(cqe.syndrome()),
                length: cqe.length(),
                immediate: cqe.immediate(),
                doorbells: if failed { cqe.doorbell_count() } else { 0 },
                is_marker: false,
                entry: cqe.to_bytes(),
            }
        };
        cq.consumed += 1;
        match self.chip {
            Chip::Tavor => self.tavor_cq(cq, ih::CqCommand::ADVANCE, 0),
            _ => self.poke(cq.record.address, &cq.consumed.to_be_bytes()),
        }
        Some(wc)
    }

    pub fn poll(&self, qp: &mut Qp) -> Vec<Wc> {
        std::iter::from_fn(|| self.poll_one(&mut qp.cq)).collect()
    }

    /// The status of each new completion.
    pub fn errors(&self, qp: &mut Qp) -> Vec<Option<Syndrome>> {
        self.poll(qp).iter().map(|wc| wc.error).collect()
    }

    pub fn create_qp(&mut self, service: Service) -> Qp {
        self.create_qp_with(QpContext::zeroed().with_service(service), 6)
    }

    /// ConnectX: an RC QP for one request of up to 1 KiB.
    pub fn create_wide_qp(&mut self) -> Qp {
        let qp = self.create_qp(Service::RC);
        let wide = self.context(&qp).with_log_sq_size(2).with_log_sq_stride(6);
        let reset = command(Opcode::TO_RST_QP, RESET_FROM_ANY_STATE, qp.number);
        self.run(reset, &[]).unwrap();
        let mailbox = QpMailbox::zeroed().with_context(wide);
        self.must(Opcode::RST2INIT_QP, qp.number, &mailbox.to_bytes());
        qp
    }

    /// A QP in the INIT state, with one CQ for both queues. Its number is that of `context`, if any.
    pub fn create_qp_with(&mut self, context: QpContext, log_cq_size: u8) -> Qp {
        let number = if context.qpn() == 0 {
            self.number()
        } else {
            context.qpn()
        };
        let qp = Qp {
            number,
            cq: self.create_cq(log_cq_size),
            fenced: false,
            ring: self.register(2),
            send_record: self.record(RecordKind::SEND_QUEUE, number),
            receive_record: self.record(RecordKind::RECEIVE_QUEUE, number),
            sent: 0,
            received: 0,
        };
        let shared = context
            .with_uar(UAR)
            .with_log_sq_size(DEPTH.ilog2() as u8)
            .with_log_sq_stride(4)
            .with_log_rq_size(DEPTH.ilog2() as u8)
            .with_log_rq_stride(2)
            .with_send_cqn(qp.cq.number)
            .with_receive_cqn(qp.cq.number)
            .with_qkey(QKEY)
            .with_remote_read(true)
            .with_remote_write(true)
            .with_remote_atomic(true);
        let context = if self.chip == Chip::ConnectX {
            let not_posted = cx::ControlSegment::zeroed().with_owner(true).to_bytes();
            (0..DEPTH as usize)
                .for_each(|slot| self.write(&qp.ring, slot * SEND_STRIDE, &not_posted));
            let context = cx::QpContext::zeroed()
                .with_shared(shared)
                .with_pd(PD)
                .with_fast_registration(true);
            context
                .with_pages(qp.ring.pages())
                .with_record(qp.receive_record.address)
                .shared()
        } else {
            ih::QpContext::zeroed()
                .with_shared(shared)
                .with_pd(PD)
                .with_primary_path(
                    ih::Path::zeroed().with_address(AddressVector::zeroed().with_port(1)),
                )
                .with_wqe_key(qp.ring.key)
                .with_sq_record(qp.send_record.index)
                .with_rq_start(RQ_START as u32)
                .with_rq_record(qp.receive_record.index)
                .shared()
        };
        self.must(
            Opcode::RST2INIT_QP,
            number,
            &QpMailbox::zeroed().with_context(context).to_bytes(),
        );
        qp
    }

    /// Takes a QP to RTS. It waits about 4 ms for an answer and 1 ms after RNR, and tries thrice.
    pub fn connect(&mut self, qp: &Qp, dlid: u16, remote_qpn: u32) {
        self.connect_with(qp, AddressVector::zeroed().with_dlid(dlid), remote_qpn, 4);
    }

    pub fn connect_with(&mut self, qp: &Qp, address: AddressVector, remote_qpn: u32, mtu: u8) {
        let shared = QpContext::zeroed()
            .with_mtu(mtu)
            .with_log_max_message(30)
            .with_remote_qpn(remote_qpn)
            .with_min_rnr_timer(13)
            .with_retry_count(2);
        let shared = (self.tune)(shared);
        let context = if self.chip == Chip::ConnectX {
            let path = cx::Path::zeroed()
                .with_address(address)
                .with_ack_timeout(10);
            cx::QpContext::zeroed()
                .with_shared(shared)
                .with_primary_path(path)
                .with_rnr_retry(2)
                .shared()
        } else {
            let path = ih::Path::zeroed()
                .with_address(address)
                .with_ack_timeout(10)
                .with_rnr_retry(2);
            ih::QpContext::zeroed()
                .with_shared(shared)
                .with_primary_path(path)
                .shared()
        };
        for opcode in [Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
            self.must(
                opcode,
                qp.number,
                &QpMailbox::zeroed().with_context(context).to_bytes(),
            );
        }
    }

    pub fn connect_to(&mut self, peer: &mut Host, service: Service) -> (Qp, Qp) {
        let (own, other) = (self.create_qp(service), peer.create_qp(service));
        self.connect(&own, peer.lid(), other.number);
        peer.connect(&other, self.lid(), own.number);
        (own, other)
    }

    pub fn modify(&mut self, qp: &Qp, opcode: Opcode, optional: OptionalParams) {
        self.must(
            opcode,
            qp.number,
            &QpMailbox::zeroed().with_optional(optional).to_bytes(),
        );
    }

    pub fn context(&mut self, qp: &Qp) -> QpContext {
        self.must(Opcode::QUERY_QP, qp.number, &[]);
        self.output::<QpMailbox>().context()
    }

    pub fn state(&mut self, qp: &Qp) -> QpState {
        self.context(qp).state()
    }

    /// The segment that addresses a datagram.
    pub fn datagram(&mut self, address: AddressVector, qpn: u32) -> Vec<u8> {
        let address = address.with_port(1).with_pd(PD);
        if self.chip != Chip::Tavor {
            return bytes(
                &DatagramSegment::zeroed()
                    .with_address(address)
                    .with_qpn(qpn)
                    .with_qkey(QKEY),
            );
        }
        let region = self.register(1);
        self.write(&region, 0, &address.to_bytes());
        bytes(
            &ih::TavorDatagramSegment::zeroed()
                .with_key(region.key)
                .with_qpn(qpn)
                .with_qkey(QKEY),
        )
    }

    pub fn send(&self, qp: &mut Qp, opcode: SendOpcode, segments: &[&[u8]]) {
        self.send_with(
            qp,
            opcode,
            SendFlags::zeroed().with_signaled(true),
            segments,
        );
    }

    pub fn send_with(&self, qp: &mut Qp, opcode: SendOpcode, flags: SendFlags, segments: &[&[u8]]) {
        let slot = |counter: u32| (counter % DEPTH) as usize * SEND_STRIDE;
        let (counter, offset, body) = (qp.sent, slot(qp.sent), segments.concat());
        let size = 1 + body.len().div_ceil(UNIT) as u8;
        qp.sent += 1;
        self.write(&qp.ring, offset + UNIT, &body);
        if self.chip == Chip::ConnectX {
            let control = cx::ControlSegment::zeroed()
                .with_opcode(opcode)
                .with_size(size)
                .with_fence(qp.fenced)
                .with_flags(flags);
            self.write(
                &qp.ring,
                offset,
                &control.with_owner(counter & DEPTH != 0).to_bytes(),
            );
            return self.ring(
                UAR,
                cx::SEND_DOORBELL,
                &cx::SendDoorbell::zeroed().with_qpn(qp.number),
            );
        }

        let link = Link::zeroed()
            .with_address(offset as u32 >> LINK_SHIFT)
            .with_opcode(opcode)
            .with_fence(qp.fenced)
            .with_size(size);
        self.write(
            &qp.ring,
            offset,
            &ih::NextSegment::zeroed().with_flags(flags).to_bytes(),
        );
        self.write(
            &qp.ring,
            slot(counter + DEPTH - 1),
            &link.with_doorbell(true).to_bytes(),
        );
        self.poke(qp.send_record.address, &qp.sent.to_be_bytes());
        let doorbell = ih::TavorSendDoorbell::zeroed()
            .with_opcode(opcode)
            .with_qpn(qp.number)
            .with_fence(qp.fenced)
            .with_size(size);
        if self.chip == Chip::Tavor {
            self.ring(
                UAR,
                ih::SEND_DOORBELL,
                &doorbell.with_address(link.address()),
            );
        } else {
            let doorbell = ih::ArbelSendDoorbell::from_words(*doorbell.words());
            self.ring(
                UAR,
                ih::SEND_DOORBELL,
                &doorbell.with_count(1).with_counter(counter as u16),
            );
        }
    }

    /// Fills a receive slot, whose header links to the next one. A ConnectX RQ has no header.
    fn fill(
        &self,
        ring: &Region,
        (start, slots): (usize, u32),
        counter: u32,
        list: &[DataSegment],
        shared: bool,
    ) -> ih::ReceiveDoorbell {
        let address = |counter: u32| start + (counter % slots) as usize * RECEIVE_STRIDE;
        let link = Link::zeroed()
            .with_address(address(counter + 1) as u32 >> LINK_SHIFT)
            .with_size(4);
        let mut slot = match (self.chip, shared) {
            (Chip::ConnectX, false) => Vec::new(),
            (Chip::ConnectX, true) => {
                bytes(&cx::SrqLinkSegment::zeroed().with_next(((counter + 1) % slots) as u16))
            }
            _ => bytes(&ih::NextSegment::zeroed().with_next(link.with_doorbell(true))),
        };
        slot.extend(list.iter().flat_map(bytes));
        slot.extend(DataSegment::zeroed().with_key(END_OF_LIST_KEY).to_bytes());
        self.write(ring, address(counter), &slot);
        ih::ReceiveDoorbell::zeroed()
            .with_address(address(counter) as u32 >> LINK_SHIFT)
            .with_count(1)
    }

    fn announce(&self, record: DoorbellRecord, counter: u32, doorbell: ih::ReceiveDoorbell) {
        match self.chip {
            Chip::Tavor => self.ring(UAR, ih::RECEIVE_DOORBELL, &doorbell),
            _ => self.poke(record.address, &counter.to_be_bytes()),
        }
    }

    pub fn receive(&self, qp: &mut Qp, list: &[DataSegment]) {
        let doorbell = self.fill(&qp.ring, (RQ_START, DEPTH), qp.received, list, false);
        qp.received += 1;
        self.announce(
            qp.receive_record,
            qp.received,
            doorbell.with_queue(qp.number).with_size(4),
        );
    }

    pub fn create_srq(&mut self, xrc_cqn: u32) -> Srq {
        let (number, ring) = (self.number(), self.register(1));
        let record = self.record(RecordKind::SRQ, number);
        let log_size = DEPTH.ilog2() as u8;
        let context = match self.chip {
            Chip::ConnectX => {
                let context = cx::SrqContext::zeroed()
                    .with_log_size(log_size)
                    .with_log_stride(2)
                    .with_pd(PD);
                bytes(
                    &context
                        .with_pages(ring.pages())
                        .with_record(record.address)
                        .with_cqn(xrc_cqn),
                )
            }
            Chip::Tavor => bytes(
                &ih::TavorSrqContext::zeroed()
                    .with_stride(4)
                    .with_pd(PD)
                    .with_key(ring.key)
                    .with_uar(UAR),
            ),
            Chip::Arbel => {
                let context = ih::ArbelSrqContext::zeroed()
                    .with_log_size(log_size)
                    .with_log_stride(2)
                    .with_pd(PD);
                bytes(
                    &context
                        .with_key(ring.key)
                        .with_uar(UAR)
                        .with_record(record.index),
                )
            }
        };
        self.must(Opcode::SW2HW_SRQ, number, &context);
        Srq {
            number,
            ring,
            slots: DEPTH,
            record,
            posted: 0,
        }
    }

    pub fn receive_shared(&self, srq: &mut Srq, list: &[DataSegment]) {
        let doorbell = self.fill(&srq.ring, (0, srq.slots), srq.posted, list, true);
        srq.posted += 1;
        self.announce(srq.record, srq.posted, doorbell.with_queue(srq.number));
    }
}
