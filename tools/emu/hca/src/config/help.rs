// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The reference of an adapter's options.

/// The options of a [`Config`](crate::Config), for `--help`.
pub const OPTIONS_HELP: &str = concat!(
    "\
CHIP is connectx3, tavor or arbel. The first value of each OPTION is its default.

Any chip:
  profile=PROFILE         Plays a real card. Other options refine it, wherever they stand.
  quirk=QUIRK             Adds what only some cards do; may be repeated
  device=ID               PCI device ID. connectx3: 1003, 1007, 673c, 6746; tavor: 5a44, 6278;
                          arbel: 6282, and the one-port Sinai 6274 and 5e8c
  firmware=X.Y.Z          The version that firmware reports; by default the device's last
  ports=2|1               Number of ports
  msix=on|off             With off, the adapter has INTx only
  contexts=usual|large    Sizes of the context tables' entries
  reserved=usual|few|many How many QPs, CQs, keys and so on firmware keeps for itself
  limits=usual|low|high   Limits on queues, requests, objects and commands at once
  slow-resizes=50|PERCENT Share of CQ resizes that start and complete late
  slow-commands=0|PERCENT The same for other commands, which then finish out of order
  command-delay=2000|USEC Longest delay of a slow command
  seed=1|NUMBER           Decides which commands are slow, and how slow
  fault=FAULT             Injects a fault; may be repeated
  trace=off|on            Logs each command and work request, field by field

connectx3:
  cqe-size=64|32          Largest completion entry offered
  eqe-size=64|32          Largest event entry offered
  port1=TYPE, port2=TYPE  ib or eth: that protocol only
                          vpi-ib or vpi-eth: both get a link; firmware suggests that one
                          sense-ib or sense-eth: both, but only that one gets a link;
                          firmware senses it, and suggests the other
  steering=managed|b0|a0  The most that firmware offers. The default is a0 if no port can
                          be Ethernet.
  roce=off|on             Verbs on Ethernet ports: RoCE v1, and with device=1007 also v2

tavor:
  ddr=visible|hidden      Whether the card's memory has a BAR

Optional capabilities are on|off. optional=off turns all of them off.
  atomics                 Atomic operations, which on connectx3 include the masked ones
  migration               Automatic path migration
  windows                 Memory windows
  checksums               IPoIB checksum offload (not tavor)
Those of connectx3 alone:
  blueflame               Requests written straight to the adapter
  fast-registration       Fast registration, and local and remote invalidation
  lso                     Large send offload, which needs checksums too
  management-events       Events for what the subnet manager changes
  port-diagnostics        Error counters for each port
  reserved-lkey           The L_Key that stands for bus addresses
  srq-resize              SRQs that grow
  timestamps              Completion timestamps, and the clock
  xrc                     Extended reliable connections
Those that connectx3 offers only if a port can be Ethernet:
  checksum-modes          The sum of any IP packet in its completion
  counters                Counters for sets of QPs, and for pause frames
  keep-fcs                Receive queues that keep the FCS
  link-modes              The register that lists and limits a port's speeds
  loopback                Unicast frames for a port's own addresses can be looped back
  udp-rss                 RSS by UDP ports

PROFILE is one of these:
  generic                 The emulator's own firmware, and the default
  connectx-2.6            connectx3: firmware 2.6.900, with A0 steering and 32-byte entries
  connectx2-2.8           connectx3: firmware 2.8.0, with an Ethernet port 2, and the register
                          that clears INTx in BAR 2
  connectx3-2.11          connectx3: SR-IOV firmware 2.11.500, which leaves four EQs
  infinihost3-4.6         tavor: firmware 4.6.2, which reserves no PD

QUIRK is one of these. On any chip:
  boot-rom                The adapter takes no command until it has been reset
  no-error-buffer         Firmware reports no buffer for catastrophic errors
  strict-agent            MAD_IFC must not be given what firmware's agents cannot handle
On connectx3:
  blueflame-count         BlueFlame registers are reported as a count, not as its logarithm
  cable-events            Firmware can report a bad cable
  health-buffer           Firmware can make the whole control BAR safe to read, for a crash dump
  late-clock-rate         The clock's frequency is wrong until a port has been opened
  no-clock-rate           Timestamps are offered with a frequency of 0
  old-commands            SET_NODE and MOD_STAT_CFG's query of a port's ID are refused
  prefetch                A new send queue must be stamped
  revision-a0             The first silicon, whose large sends fail
  secure-host             Firmware needs MAD_DEMUX, and then hides Sets from the driver
  short-reads             An RDMA read request of over 512 bytes fails
  sl-to-vl-event          An event reports each change of the SL-to-VL table
  system-eqs              EQs are shared among functions, and QUERY_FUNC says which to use
On tavor and arbel:
  extra-uar               Firmware keeps one UAR more than it reports
  no-rate-mask            Firmware reports no static rates, and has two unless it is Sinai's
On tavor:
  ddr-without-bar         Firmware calls the card's memory visible, although it has no BAR
On arbel:
  cleared-icm             The ICM of a new queue must be zero
  gid-without-grh         A datagram without a GRH fails unless its GID ends in 2
  onboard-memory          ENABLE_LAM succeeds, and undoing it is refused
  receive-underflow       A failed receive in the last slot is named as the one before the first

",
    // `lab-fault --help` prints this part too.
    include_str!("faults.txt")
);
