//! The protocol's gRPC methods.

use std::mem::take;

use baton_proto::inference::grpc_inference_service_server::{
    GrpcInferenceService, GrpcInferenceServiceServer,
};
use baton_proto::inference::infer_parameter::ParameterChoice;
use baton_proto::inference::*;
use bytes::Bytes;
use prost::Message;
use tonic::codec::CompressionEncoding;
use tonic::{Request, Response, Status};

use super::{control, describe, protobuf};
use crate::api::call::count_failure;
use crate::api::grpc::{MessageWriter, decode};
use crate::api::reply::Chunks;
use crate::api::{Api, Call};
use crate::inference::{self, Error, Target};

pub const INFER: &str = "/inference.GRPCInferenceService/ModelInfer";
pub const STREAM_INFER: &str = "/inference.GRPCInferenceService/ModelStreamInfer";
pub const PROBES: [&str; 2] =
    ["/inference.GRPCInferenceService/ServerLive", "/inference.GRPCInferenceService/ServerReady"];

// Numbers of the fields that carry tensors, which are read and written in place.
const RAW_INPUT_CONTENTS: u32 = 7;
const RAW_OUTPUT_CONTENTS: u32 = 6;
const INFER_RESPONSE: u32 = 2;

pub async fn infer(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    let (head, response) = answer(call, message, &mut String::new()).await?;
    let mut writer = MessageWriter::new(response_length(&head, &response))?;
    write_response(&mut writer, &head, &response);
    Ok(writer.finish())
}

/// A request's failure is a message in the stream, which goes on.
pub async fn infer_in_stream(call: &mut Call, message: Bytes) -> Result<Chunks, Error> {
    // Clients count a request as done when they see this.
    let last = InferParameter { parameter_choice: Some(ParameterChoice::BoolParam(true)) };
    let (parameters, mut id) = ([("triton_final_response".to_owned(), last)].into(), String::new());
    match answer(call, message, &mut id).await {
        Ok((head, response)) => {
            let head = ModelInferResponse { parameters, ..head };
            let length = response_length(&head, &response);
            let mut writer = MessageWriter::new(MessageWriter::field_length(INFER_RESPONSE, length))?;
            writer.open_field(INFER_RESPONSE, length);
            write_response(&mut writer, &head, &response);
            Ok(writer.finish())
        }
        Err(error) => {
            call.fail(None, &error);
            count_failure(&error);
            let infer_response = Some(ModelInferResponse { id, parameters, ..Default::default() });
            let failure = ModelStreamInferResponse { error_message: error.message, infer_response };
            let mut writer = MessageWriter::new(failure.encoded_len())?;
            writer.fields(&failure);
            Ok(writer.finish())
        }
    }
}

/// On failure, leaves the request's id in `id`.
async fn answer(
    call: &mut Call,
    message: Bytes,
    id: &mut String,
) -> Result<(ModelInferResponse, inference::Response), Error> {
    let split = |mut message: ModelInferRequest| {
        let typed = message.raw_input_contents.is_empty();
        (protobuf::take_request(&mut message), typed, message.model_name, message.model_version, message.id)
    };
    let (request, typed, model, version);
    (request, typed, model, version, *id) = decode(call, message, &[RAW_INPUT_CONTENTS], split).await?;
    let target = Target { model: &model, version: &version };
    let response = async { call.infer(target, request?).await }
        .await
        .inspect_err(|error| call.fail(Some(target), error))?;
    Ok((protobuf::response_head(&response, model, take(id), typed), response))
}

fn response_length(head: &ModelInferResponse, response: &inference::Response) -> usize {
    let lengths = response.outputs.iter().map(|output| output.tensor.data().len());
    head.encoded_len()
        + lengths.map(|length| MessageWriter::field_length(RAW_OUTPUT_CONTENTS, length)).sum::<usize>()
}

fn write_response(writer: &mut MessageWriter, head: &ModelInferResponse, response: &inference::Response) {
    writer.fields(head);
    response.outputs.iter().for_each(|output| writer.bytes_field(RAW_OUTPUT_CONTENTS, output.tensor.data()));
}

/// Every method but the two above.
pub fn service(api: &'static Api) -> GrpcInferenceServiceServer<impl GrpcInferenceService> {
    GrpcInferenceServiceServer::new(Control(api))
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(1 << 20)
}

struct Control(&'static Api);

type Answer<T> = Result<Response<T>, Status>;

macro_rules! target {
    ($request:ident) => {
        Target { model: &$request.get_ref().name, version: &$request.get_ref().version }
    };
}

#[tonic::async_trait]
impl GrpcInferenceService for Control {
    async fn server_live(&self, _: Request<ServerLiveRequest>) -> Answer<ServerLiveResponse> {
        Ok(ServerLiveResponse { live: true }.into())
    }

    async fn server_ready(&self, _: Request<ServerReadyRequest>) -> Answer<ServerReadyResponse> {
        Ok(ServerReadyResponse { ready: self.0.is_ready() }.into())
    }

    async fn model_ready(&self, request: Request<ModelReadyRequest>) -> Answer<ModelReadyResponse> {
        Ok(ModelReadyResponse { ready: describe::check_ready(self.0, target!(request)).is_ok() }.into())
    }

    async fn server_metadata(&self, _: Request<ServerMetadataRequest>) -> Answer<ServerMetadataResponse> {
        Ok(describe::server().into())
    }

    async fn model_metadata(&self, request: Request<ModelMetadataRequest>) -> Answer<ModelMetadataResponse> {
        Ok(describe::metadata(self.0, target!(request))?.into())
    }

    async fn model_config(&self, request: Request<ModelConfigRequest>) -> Answer<ModelConfigResponse> {
        Ok(ModelConfigResponse { config: Some(describe::config(self.0, target!(request))?) }.into())
    }

    async fn model_statistics(
        &self,
        request: Request<ModelStatisticsRequest>,
    ) -> Answer<ModelStatisticsResponse> {
        Ok(describe::statistics(self.0, target!(request))?.into())
    }

    async fn repository_index(
        &self,
        request: Request<RepositoryIndexRequest>,
    ) -> Answer<RepositoryIndexResponse> {
        Ok(control::index(self.0, request.get_ref().ready).into())
    }

    async fn repository_model_load(
        &self,
        request: Request<RepositoryModelLoadRequest>,
    ) -> Answer<RepositoryModelLoadResponse> {
        control::load(self.0, &request.get_ref().model_name, request.get_ref().parameters.keys()).await?;
        Ok(RepositoryModelLoadResponse {}.into())
    }

    async fn repository_model_unload(
        &self,
        request: Request<RepositoryModelUnloadRequest>,
    ) -> Answer<RepositoryModelUnloadResponse> {
        control::unload(self.0, &request.get_ref().model_name).await?;
        Ok(RepositoryModelUnloadResponse {}.into())
    }
}
