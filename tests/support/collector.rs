//! An OTLP receiver on loopback that decodes what it is sent, over HTTP/protobuf or gRPC.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;
use tonic::{Request, Response, Status};

#[derive(Debug, Clone)]
pub struct Span {
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub kind: &'static str,
    pub has_failed: bool,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    /// Counts, under `name{key=value,...}`.
    pub metrics: BTreeMap<String, u64>,
    pub refused_metrics: usize,
}

#[derive(Clone)]
pub struct Collector {
    pub endpoint: String,
    pub received: Arc<Mutex<Received>>,
    takes_metrics: bool,
}

fn attributes(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => text,
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.clone(), text(pair))).collect()
}

impl Collector {
    pub fn start(protocol: &str, takes_metrics: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            received: Arc::default(),
            takes_metrics,
        };
        let (serving, is_grpc) = (collector.clone(), protocol == "grpc");
        std::thread::spawn(move || {
            if is_grpc { serving.serve_grpc(listener) } else { serving.serve_http(&listener) }
        });
        collector
    }

    fn serve_grpc(self, listener: TcpListener) {
        listener.set_nonblocking(true).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let incoming = tonic::transport::server::TcpIncoming::from(
                    tokio::net::TcpListener::from_std(listener).unwrap(),
                );
                let mut server = tonic::transport::Server::builder();
                server
                    .add_service(TraceServiceServer::new(self.clone()))
                    .add_service(MetricsServiceServer::new(self))
                    .serve_with_incoming(incoming)
                    .await
                    .unwrap();
            },
        );
    }

    fn serve_http(&self, listener: &TcpListener) {
        listener.incoming().flatten().for_each(|stream| self.answer_http(stream));
    }

    fn answer_http(&self, mut stream: TcpStream) {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: "))
        else {
            return;
        };
        let mut body = vec![0; length.parse().unwrap()];
        let Ok(()) = reader.read_exact(&mut body) else { return };
        let is_taken = match head[0].split(' ').nth(1).unwrap() {
            "/v1/traces" => self.take_spans(Message::decode(&*body).unwrap()),
            "/v1/metrics" => self.take_metrics(Message::decode(&*body).unwrap()),
            other => panic!("unexpected path {other}"),
        };
        let _ = write!(
            stream,
            "HTTP/1.1 {} .\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
            if is_taken { 200 } else { 404 }
        );
    }

    fn take_spans(&self, request: ExportTraceServiceRequest) -> bool {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        for resource in request.resource_spans {
            assert_eq!(
                attributes(&resource.resource.unwrap().attributes)["service.name"],
                "mcp-bridge"
            );
            let spans =
                resource.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    kind: span.kind().as_str_name(),
                    has_failed: span.status.is_some_and(|status| status.code == 2),
                    attributes: attributes(&span.attributes),
                    name: span.name,
                });
            self.received.lock().unwrap().spans.extend(spans);
        }
        true
    }

    fn take_metrics(&self, request: ExportMetricsServiceRequest) -> bool {
        use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsInt;
        let mut received = self.received.lock().unwrap();
        received.refused_metrics += usize::from(!self.takes_metrics);
        for metric in request
            .resource_metrics
            .into_iter()
            .flat_map(|resource| resource.scope_metrics)
            .flat_map(|scope| scope.metrics)
        {
            let points: Vec<_> = match metric.data.unwrap() {
                Data::Histogram(histogram) => histogram
                    .data_points
                    .into_iter()
                    .map(|point| (point.attributes, point.count))
                    .collect(),
                Data::Sum(sum) => sum
                    .data_points
                    .into_iter()
                    .map(|point| {
                        (
                            point.attributes,
                            if let Some(AsInt(count)) = point.value { count as u64 } else { 0 },
                        )
                    })
                    .collect(),
                other => panic!("unexpected metric {other:?}"),
            };
            for (labels, count) in points {
                let labels: Vec<_> = attributes(&labels)
                    .iter()
                    .filter(|(key, _)| !key.contains('.') || *key == "error.type")
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect();
                *received
                    .metrics
                    .entry(format!("{}{{{}}}", metric.name, labels.join(",")))
                    .or_default() += count;
            }
        }
        self.takes_metrics
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.take_spans(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.take_metrics(request.into_inner())
            .then(|| Response::new(Default::default()))
            .ok_or(Status::unimplemented("no metrics"))
    }
}
