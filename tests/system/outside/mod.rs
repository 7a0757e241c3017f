//! The sidecar as Prometheus, InfluxDB, systemd and dpkg see it.

mod figures;
mod history;
mod influx;
mod package;
mod prometheus;
mod routes;
pub(crate) mod support;
mod systemd;

use self::figures::{
    a_figures_token_is_read_again_once_it_is_refused, status_says_which_figure_is_broken_and_why,
};
use self::history::history_is_imported_in_pieces_and_reads_as_it_was_written;
use self::influx::influxdb_gets_every_point_over_tls_and_no_secret_is_shown;
use self::package::the_deb_holds_all_its_parts_and_its_binary_replays;
use self::prometheus::{
    prometheus_scrapes_what_the_dashboard_and_the_alerts_ask_for, the_alerts_pass_their_tests,
};
use self::routes::{
    readiness_follows_the_executors_and_bad_clients_harm_nobody,
    what_cannot_be_opened_stops_the_start,
};
use self::systemd::{
    a_hung_loop_fails_its_health_check_and_starves_the_watchdog,
    a_slow_loop_is_given_a_longer_watchdog_and_can_still_be_scraped,
    systemd_finds_no_fault_in_the_unit, the_units_commands_leave_no_limit_after_a_stopped_sidecar,
};
use crate::case::cases;

cases![
    Host: readiness_follows_the_executors_and_bad_clients_harm_nobody,
    Host: what_cannot_be_opened_stops_the_start,
    Host: prometheus_scrapes_what_the_dashboard_and_the_alerts_ask_for,
    Host: the_alerts_pass_their_tests,
    Host: history_is_imported_in_pieces_and_reads_as_it_was_written,
    Host: influxdb_gets_every_point_over_tls_and_no_secret_is_shown,
    Host: a_figures_token_is_read_again_once_it_is_refused,
    Host: status_says_which_figure_is_broken_and_why,
    Host: systemd_finds_no_fault_in_the_unit,
    Host: the_units_commands_leave_no_limit_after_a_stopped_sidecar,
    Host: a_hung_loop_fails_its_health_check_and_starves_the_watchdog,
    Host: a_slow_loop_is_given_a_longer_watchdog_and_can_still_be_scraped,
    Host: the_deb_holds_all_its_parts_and_its_binary_replays,
];
