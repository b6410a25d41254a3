//! The metrics that every Prometheus client gives of its process, under their usual names.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

#[derive(Debug)]
pub(super) struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let process = metrics_process::collector::collect();
        if let Some(seconds) = process.cpu_seconds_total {
            write(
                &mut encoder,
                "process_cpu_seconds",
                "CPU time in user and system mode.",
                &ConstCounter::new(seconds),
            )?;
        }
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", process.resident_memory_bytes),
            ("process_virtual_memory_bytes", "Virtual memory.", process.virtual_memory_bytes),
            ("process_open_fds", "Open file descriptors.", process.open_fds),
            ("process_max_fds", "The limit on open file descriptors.", process.max_fds),
            ("process_start_time_seconds", "When the process started, since 1970.", process.start_time_seconds),
            ("process_threads", "Threads.", process.threads),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                write(&mut encoder, name, help, &ConstGauge::new(value))?;
            }
        }
        Ok(())
    }
}

fn write(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, metric: &impl EncodeMetric) -> std::fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}
