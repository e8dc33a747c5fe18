// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that create, change and destroy regions and queues.

use hca::{
    command::{input_modifier, modifier, Opcode, Status, MAILBOX_SIZE},
    connectx::{self, CqContext},
    infinihost,
    memory::{Mpt, Mtt, WriteMtt},
    qp::{QpMailbox, QpState},
};

use super::{check_modifier, Command, Refusal, Reply, MTT_SEGMENT_SIZE};
use crate::{
    adapter::{Adapter, Device, Kind, Moderation, Slots},
    bus::{Buffer, Direction},
    chip::{Family, FUNCTION_EQS},
    config::Quirk,
    transport::{transition, Qp},
    violation::Checked,
};

const LOG_MAX_EQ_SIZE: u8 = 22;

fn number(command: &Command) -> u32 {
    command.input_modifier & 0xff_ffff
}

pub(crate) fn existing<T>(kind: Kind, object: Option<T>) -> Checked<T> {
    object.ok_or_else(|| violation!(ObjectState, "the {kind:?} does not exist"))
}

fn check_size(slots: &Slots, log_max: u8) -> Checked {
    require!(
        slots.log_count <= log_max,
        BadParameter,
        "a ring of 2^{} entries",
        slots.log_count
    );
    Ok(())
}

impl Device {
    /// Traces the context with the fields that only this chip has.
    fn qp_request(&self, command: &Command) -> Checked<QpMailbox> {
        let request: QpMailbox = self.inbox(command)?.memory.load();
        self.tracer.input(request.optional());
        self.front_end.trace_qp(self.tracer, request.context());
        Ok(request)
    }
}

impl Adapter {
    /// Whether the adapter owns an object in the slot of `number`.
    pub(super) fn is_taken(&self, kind: Kind, number: u32) -> Checked<bool> {
        Ok(match kind {
            Kind::Qp => self.qps.is_taken(number),
            Kind::Srq => self.device.srqs.is_taken(number),
            Kind::Cq => self.device.cqs.is_taken(number),
            Kind::Eq => self.device.events.queues.is_taken(number),
            Kind::Mpt => self.device.memory.owned_mpt(number)?.is_some(),
            Kind::Group => false,
        })
    }

    /// Checks that an object can be created under `number`.
    fn check_free(&self, kind: Kind, number: u32) -> Reply<()> {
        let caps = &self.device.caps;
        let log_reserved = match kind {
            Kind::Qp => caps.log_reserved_qps(),
            Kind::Srq => caps.log_reserved_srqs(),
            Kind::Cq => caps.log_reserved_cqs(),
            Kind::Eq => caps.log_reserved_eqs(),
            _ => caps.log_reserved_mpts(),
        };
        if self
            .device
            .memory
            .tables
            .of(kind)
            .any(|area| area.index(number) >> log_reserved == 0)
        {
            return Err(Refusal::blaming(
                Status::BAD_RESOURCE,
                violation!(ObjectState, "the {kind:?} is reserved"),
            ));
        }
        require!(
            !self.is_taken(kind, number)?,
            ObjectState,
            "the {kind:?} exists already"
        );
        self.device.memory.check_contexts(kind, number)?;
        // ib_mthca does not clear the page of the EQ contexts, and MPT entries are really stored.
        if self.device.config.has_quirk(Quirk::ClearedIcm) && !matches!(kind, Kind::Eq | Kind::Mpt)
        {
            self.device.memory.check_cleared(kind, number)?;
        }
        Ok(())
    }

    pub(super) fn create_mpt(&mut self, command: &Command) -> Reply {
        let mpt: Mpt = self.device.inbox(command)?.get();
        self.check_free(Kind::Mpt, command.input_modifier)?;
        if self.device.config.family() == Family::Arbel && self.device.init.sinai_keys() {
            require!(
                (mpt.key() >> 23) & 1 == (mpt.key() >> 3) & 1,
                BadParameter,
                "bit 23 of the key is not bit 3"
            );
        }
        let device = &self.device;
        require!(
            mpt.pd() >= device.caps.reserved_pds().into(),
            ObjectState,
            "PD {} is reserved",
            mpt.pd()
        );
        let windows = match device.config.family() {
            Family::ConnectX => device.init.windows(),
            _ => device.caps.windows(),
        };
        require!(
            mpt.region() || windows,
            BadParameter,
            "windows are not enabled"
        );
        self.device.memory.adopt_mpt(command.input_modifier, mpt)?;
        Ok(0)
    }

    pub(super) fn destroy_mpt(&mut self, command: &Command) -> Reply {
        let (mpt, slot) = existing(
            Kind::Mpt,
            self.device.memory.owned_mpt(command.input_modifier)?,
        )?;
        if mpt.window_count() > 0 {
            return Err(Status::REG_BOUND.into());
        }
        if command.modifier & modifier::NO_OUTPUT == 0 {
            self.device.outbox(command)?.put(&mpt)?;
        }
        self.device
            .memory
            .release_mpt(command.input_modifier, mpt, &slot)?;
        Ok(0)
    }

    pub(super) fn query_mpt(&mut self, command: &Command) -> Reply {
        let (mpt, _) = existing(
            Kind::Mpt,
            self.device.memory.owned_mpt(command.input_modifier)?,
        )?;
        self.device.outbox(command)?.put(&mpt)
    }

    pub(super) fn synchronise_mpts(&mut self, _: &Command) -> Reply {
        self.device.memory.synchronise_mpts()?;
        Ok(0)
    }

    /// Tavor: gives a region more pages under the same key, which is how an SRQ grows there.
    pub(super) fn grow_region(&mut self, command: &Command) -> Reply {
        check_modifier(command, &[infinihost::modifier::RESIZE_REGION])?;
        let request: Mpt = self.device.inbox(command)?.get();
        let memory = &self.device.memory;
        let (old, slot) = existing(Kind::Mpt, memory.owned_mpt(command.input_modifier)?)?;
        let with_new_pages = |mpt: Mpt| {
            mpt.with_length(request.length())
                .with_mtt_address(request.mtt_address())
        };
        require!(
            request == with_new_pages(Mpt::zeroed())
                && request.mtt_address() % MTT_SEGMENT_SIZE == 0,
            BadParameter,
            "only the length and the MTT segment can change: {request:x?}"
        );
        require!(
            old.region() && !old.physical() && old.length() <= request.length(),
            BadParameter,
            "{old:x?} cannot grow to {:#x} bytes",
            request.length()
        );
        let new = with_new_pages(old);
        memory.resolve_region(
            &new,
            (0, new.length()),
            Direction::Read,
            &mut Buffer::default(),
        )?;
        slot.store(&new);
        Ok(0)
    }

    pub(super) fn write_mtt(&mut self, command: &Command) -> Reply {
        let count = command.input_modifier as usize;
        require!(
            count <= (MAILBOX_SIZE - WriteMtt::SIZE) / Mtt::SIZE,
            BadParameter,
            "that many entries"
        );
        require!(count % 2 == 0, BadParameter, "entries come in pairs");
        let mailbox = self.device.inbox(command)?;
        let target = self.device.memory.mtt(
            mailbox.get::<WriteMtt>().mtt_address(),
            0,
            count,
            Direction::Write,
        )?;
        target.write(0, &mailbox.memory.to_vec()[WriteMtt::SIZE..]);
        Ok(0)
    }

    pub(super) fn create_eq(&mut self, command: &Command) -> Reply {
        let eqn = command.input_modifier;
        require!(
            eqn >> self.device.memory.tables.log_entries(Kind::Eq) == 0,
            BadParameter,
            "the table is not that long"
        );
        require!(
            !self.device.config.has_quirk(Quirk::SystemEqs) || FUNCTION_EQS.contains(&eqn),
            ObjectState,
            "the EQ is another function's"
        );
        self.check_free(Kind::Eq, eqn)?;
        let eq = self
            .device
            .front_end
            .decode_eq(&self.device, &self.device.inbox(command)?)?;
        check_size(&eq.slots, LOG_MAX_EQ_SIZE)?;
        eq.slots.scribble(&self.device.memory)?;
        self.device.events.queues.insert(eqn, eq);
        Ok(0)
    }

    pub(super) fn map_eq(&mut self, command: &Command) -> Reply {
        existing(Kind::Eq, self.device.events.queues.get(number(command)))?;
        let wanted = command.input_modifier & input_modifier::UNMAP_EVENTS == 0;
        self.device
            .events
            .route(command.input, number(command), wanted);
        Ok(0)
    }

    /// The context is not written back: no driver reads it.
    pub(super) fn destroy_queue(&mut self, command: &Command) -> Reply {
        if command.modifier & modifier::NO_OUTPUT == 0 {
            self.device.outbox(command)?;
        }
        let (device, number) = (&mut self.device, number(command));
        let existed = match command.opcode {
            Opcode::HW2SW_CQ => {
                device.held_events.cancel(number);
                device.cqs.remove(number).is_some()
            }
            Opcode::HW2SW_SRQ => device.srqs.remove(number).is_some(),
            _ => {
                device.events.route(u64::MAX, number, false);
                device.events.queues.remove(number).is_some()
            }
        };
        require!(existed, ObjectState, "the queue does not exist");
        Ok(0)
    }

    pub(super) fn create_cq(&mut self, command: &Command) -> Reply {
        check_modifier(command, &[0])?;
        let cqn = number(command);
        self.check_free(Kind::Cq, cqn)?;
        let device = &mut self.device;
        let cq = device
            .front_end
            .decode_cq(device, &device.inbox(command)?, cqn)?;
        check_size(&cq.slots, device.caps.log_max_cq_size())?;
        existing(Kind::Eq, device.events.queues.get(cq.eqn))?;
        cq.slots.adopt(&device.memory, 0)?;
        device.cqs.insert(cqn, cq);
        Ok(0)
    }

    pub(super) fn modify_cq(&mut self, command: &Command) -> Reply {
        let device = &mut self.device;
        let mailbox = device.inbox(command)?;
        let cq = existing(Kind::Cq, device.cqs.get_mut(number(command)))?;
        match (device.config.family(), command.modifier) {
            (Family::ConnectX, connectx::modifier::MODERATE_CQ) => {
                cq.moderation = Moderation::from(mailbox.get::<CqContext>());
                return Ok(0);
            }
            (Family::ConnectX, _) => check_modifier(command, &[connectx::modifier::RESIZE_CQ])?,
            _ => check_modifier(command, &[infinihost::modifier::RESIZE_CQ])?,
        }
        let slots = device.front_end.decode_resize(&cq.slots, &mailbox);
        check_size(&slots, device.caps.log_max_cq_size())?;
        cq.resize(&device.memory, slots, &mut device.injector)?;
        Ok(0)
    }

    pub(super) fn create_srq(&mut self, command: &Command) -> Reply {
        let srqn = number(command);
        self.check_free(Kind::Srq, srqn)?;
        let device = &mut self.device;
        let srq = device
            .front_end
            .decode_srq(device, &device.inbox(command)?, srqn)?;
        device.srqs.insert(srqn, srq);
        Ok(0)
    }

    pub(super) fn query_srq(&mut self, command: &Command) -> Reply {
        let device = &self.device;
        let srq = existing(Kind::Srq, device.srqs.get(number(command)))?;
        let posted = srq.queue.posted(&device.memory)?;
        device
            .front_end
            .encode_srq(srq, posted as u16, &device.outbox(command)?)
    }

    pub(super) fn arm_srq(&mut self, command: &Command) -> Reply {
        existing(Kind::Srq, self.device.srqs.get_mut(number(command)))?.limit =
            command.input as u16;
        Ok(0)
    }

    pub(super) fn create_qp(&mut self, command: &Command) -> Reply {
        let qpn = number(command);
        self.check_free(Kind::Qp, qpn)?;
        let context = self.device.qp_request(command)?.context();
        existing(Kind::Cq, self.device.cqs.get(context.send_cqn()))?;
        existing(Kind::Cq, self.device.cqs.get(context.receive_cqn()))?;
        if context.has_srq() {
            existing(Kind::Srq, self.device.srqs.get(context.srqn()))?;
        }
        self.qps.insert(qpn, Qp::new(&self.device, qpn, context)?);
        Ok(0)
    }

    pub(super) fn modify_qp(&mut self, command: &Command) -> Reply {
        let qp = existing(Kind::Qp, self.qps.get_mut(number(command)))?;
        let (from, to) = transition(command.opcode).unwrap_or_default();
        let state = qp.state();
        if from.is_some_and(|from| from != state) {
            // The driver cannot know that a QP has just failed, or has yet to drain.
            return Err(match state {
                QpState::ERROR | QpState::SQ_ERROR | QpState::SQ_DRAINING => {
                    Status::BAD_QP_STATE.into()
                }
                _ => Refusal::blaming(
                    Status::BAD_QP_STATE,
                    violation!(ObjectState, "the QP is in {state}"),
                ),
            });
        }
        if to == QpState::ERROR {
            qp.fail(&mut self.device, None);
            return Ok(0);
        }
        let request = self.device.qp_request(command)?;
        let report_drained = command.input_modifier & input_modifier::SQ_DRAINED_EVENT != 0;
        qp.modify(&mut self.device, to, &request, report_drained)?;
        Ok(0)
    }

    pub(super) fn query_qp(&mut self, command: &Command) -> Reply {
        let context = self
            .qps
            .get(number(command))
            .map(|qp| qp.context(&self.device));
        self.device
            .outbox(command)?
            .put(&QpMailbox::zeroed().with_context(context.unwrap_or_default()))
    }

    /// A QP in the reset state is simply absent.
    pub(super) fn destroy_qp(&mut self, command: &Command) -> Reply {
        let qpn = number(command);
        let state = self.qps.get(qpn).map(Qp::state);
        let allowed =
            command.modifier & modifier::RESET_FROM_ANY_STATE != 0 || state == Some(QpState::ERROR);
        require!(allowed, ObjectState, "the QP is not in error");
        if self.device.config.family() != Family::ConnectX
            && command.modifier & modifier::NO_OUTPUT == 0
        {
            self.query_qp(command)?;
        }
        self.qps.remove(qpn);
        self.device.schedule.cancel(qpn);
        Ok(0)
    }
}
