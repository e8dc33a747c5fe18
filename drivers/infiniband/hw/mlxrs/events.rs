// SPDX-License-Identifier: GPL-2.0

//! Passing the core's events on to ib_core.

use hca::event::EventType;
use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};
use mlxrs_core::client::{
    self,
    CqEvents,
    DeviceEvents,
    QueueEvents, //
};
use rdma::{
    cq::CqHandle,
    device::{
        DeviceHandle,
        PortEvent, //
    },
    qp::{
        QpEvent,
        QpHandle, //
    },
    rss::WqHandle,
    srq::{
        SrqEvent,
        SrqHandle, //
    }, //
};

/// The RDMA device as the core's client. It exists before and after the device is registered.
pub struct Client(pub(crate) DeviceHandle);

impl Client {
    /// Creates a client that discards events until a device is registered with it.
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(DeviceHandle::new()?), GFP_KERNEL)?)
    }

    /// Whether the device's unregistration has begun.
    pub fn is_leaving(&self) -> bool {
        self.0.leaving().is_some()
    }

    /// Whether consumers still have objects of a device that is leaving.
    pub fn is_held(&self) -> bool {
        self.0.leaving().is_some_and(|census| census.objects() != 0)
    }

    /// Says for the log which objects those are, and who has them.
    pub fn describe_holders(&self) -> Option<CString> {
        self.0.leaving()?.describe().ok()
    }
}

impl DeviceEvents for Client {
    fn fatal(&self) {
        self.0.fatal_event();
    }

    fn port(&self, port: u8, event: client::PortEvent) {
        let event = match event {
            client::PortEvent::Active => PortEvent::Active,
            client::PortEvent::Down => PortEvent::Error,
            client::PortEvent::LidChange => PortEvent::LidChange,
            client::PortEvent::GidChange => PortEvent::GidChange,
            client::PortEvent::PkeyChange => PortEvent::PkeyChange,
            client::PortEvent::ClientReregister => PortEvent::ClientReregister,
        };
        self.0.port_event(port, event);
    }
}

/// Passes on the events of one CQ.
pub struct CqHandler(pub(crate) CqHandle);

impl CqEvents for CqHandler {
    #[inline(always)]
    fn completion(&self) {
        self.0.completion_event();
    }

    fn error(&self) {
        self.0.error_event();
    }
}

pub(crate) struct QpHandler(pub(crate) QpHandle);

impl QueueEvents for QpHandler {
    fn event(&self, event: EventType) {
        self.0.event(match event {
            EventType::PATH_MIGRATED => QpEvent::PathMigrated,
            EventType::COMMUNICATION_ESTABLISHED => QpEvent::CommunicationEstablished,
            EventType::SQ_DRAINED => QpEvent::SqDrained,
            EventType::PATH_MIGRATION_FAILED => QpEvent::PathMigrationError,
            EventType::QP_INVALID_REQUEST => QpEvent::RequestError,
            EventType::QP_ACCESS_ERROR => QpEvent::AccessError,
            EventType::LAST_WQE_REACHED => QpEvent::LastWqeReached,
            _ => QpEvent::Fatal,
        });
    }
}

pub(crate) struct WqHandler(pub(crate) WqHandle);

impl QueueEvents for WqHandler {
    fn event(&self, event: EventType) {
        // It stays in RTR, where a first frame might pass for the start of a connection.
        if event != EventType::COMMUNICATION_ESTABLISHED {
            self.0.fatal_event();
        }
    }
}

pub(crate) struct SrqHandler(pub(crate) SrqHandle);

impl QueueEvents for SrqHandler {
    fn event(&self, event: EventType) {
        self.0.event(match event {
            EventType::SRQ_LIMIT => SrqEvent::LimitReached,
            _ => SrqEvent::Error,
        });
    }
}
