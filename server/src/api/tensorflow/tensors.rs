//! Tensors as `TensorProto`s.

use baton_proto::tensorflow::tensor_shape_proto::Dim;
use baton_proto::tensorflow::{DataType as Dtype, TensorProto, TensorShapeProto};
use bytes::Bytes;
use prost::Message;

use crate::api::grpc::MessageWriter;
use crate::api::v2::integers;
use crate::inference::Error;
use crate::tensor::{DataType, Number, Shape, StringsBuilder, Tensor, element_count};

// Packed lists of these have the bytes of the tensor itself.
const FLOAT_VAL: u32 = 5;
const DOUBLE_VAL: u32 = 6;
const BOOL_VAL: u32 = 11;

pub fn dtype(datatype: DataType) -> Dtype {
    match datatype {
        DataType::Bool => Dtype::DtBool,
        DataType::Uint8 => Dtype::DtUint8,
        DataType::Uint16 => Dtype::DtUint16,
        DataType::Uint32 => Dtype::DtUint32,
        DataType::Uint64 => Dtype::DtUint64,
        DataType::Int8 => Dtype::DtInt8,
        DataType::Int16 => Dtype::DtInt16,
        DataType::Int32 => Dtype::DtInt32,
        DataType::Int64 => Dtype::DtInt64,
        DataType::Fp16 => Dtype::DtHalf,
        DataType::Bf16 => Dtype::DtBfloat16,
        DataType::Fp32 => Dtype::DtFloat,
        DataType::Fp64 => Dtype::DtDouble,
        DataType::Bytes => Dtype::DtString,
    }
}

pub fn shape(dimensions: Option<&[i64]>) -> TensorShapeProto {
    let dim = dimensions.unwrap_or_default().iter().map(|&size| Dim { size, name: String::new() }).collect();
    TensorShapeProto { dim, unknown_rank: dimensions.is_none() }
}

/// A tensor whose typed values may stop short of its shape.
pub struct Abridged {
    values: Tensor,
    shape: Shape,
    /// How often the last value, or else zero, is still to be repeated.
    missing: usize,
}

impl Abridged {
    pub fn read(mut proto: TensorProto) -> Result<Self, Error> {
        let datatype = DataType::ALL.into_iter().find(|&datatype| dtype(datatype) as i32 == proto.dtype);
        let datatype =
            datatype.ok_or_else(|| Error::invalid(format!("dtype {} is not supported", proto.dtype)))?;
        let declared = proto.tensor_shape.take().unwrap_or_default();
        if declared.unknown_rank {
            return Err(Error::invalid("tensor_shape cannot have an unknown rank"));
        }
        let shape: Shape = declared.dim.iter().map(|dim| dim.size).collect();
        let count = element_count(&shape)?;

        let (content, listed) = (std::mem::take(&mut proto.tensor_content), listed_values(&proto));
        let values = typed_values(datatype, proto)?;
        if values.len() != listed {
            return Err(Error::invalid(format!(
                "it has values in a list that is not for {}",
                dtype(datatype).as_str_name()
            )));
        }
        match (content.is_empty(), datatype) {
            (true, _) if listed <= count => Ok(Self { values, shape, missing: count - listed }),
            (true, _) => Err(Error::invalid(format!(
                "tensor_shape {shape:?} holds {count} values, but there are {listed}"
            ))),
            (false, DataType::Bytes) => {
                Err(Error::invalid("DT_STRING goes in string_val, not tensor_content"))
            }
            // As in TensorFlow, the content wins over any typed values.
            (false, _) => {
                let values = Tensor::new(datatype, shape.clone(), content);
                Ok(Self {
                    values: values.map_err(|error| Error::from(error).within("tensor_content"))?,
                    shape,
                    missing: 0,
                })
            }
        }
    }

    /// The bytes that [`Self::complete`] allocates.
    pub fn growth(&self) -> usize {
        match self.missing {
            0 => 0,
            missing => missing.saturating_mul(self.last().len()).saturating_add(self.values.data().len()),
        }
    }

    pub fn complete(self) -> Result<Tensor, Error> {
        if self.missing == 0 {
            return Ok(self.values.reshaped(self.shape)?);
        }
        let (given, last) = (self.values.data(), self.last());
        let mut data = Vec::with_capacity(self.growth());
        data.extend_from_slice(given);
        (0..self.missing).for_each(|_| data.extend_from_slice(&last));
        Ok(Tensor::new(self.values.datatype(), self.shape, data.into())?)
    }

    /// The last value in binary form. With none, zero or the empty string.
    fn last(&self) -> Bytes {
        let Some(before) = self.values.len().checked_sub(1) else {
            return Bytes::from_static(&[0; 8][..self.values.datatype().width().unwrap_or(size_of::<u32>())]);
        };
        let mut rest = self.values.clone();
        rest.take_rows(before);
        rest.data().clone()
    }
}

fn listed_values(proto: &TensorProto) -> usize {
    let integers =
        proto.int_val.len() + proto.int64_val.len() + proto.uint32_val.len() + proto.uint64_val.len();
    let floats = proto.float_val.len() + proto.double_val.len() + proto.half_val.len();
    integers + floats + proto.bool_val.len() + proto.string_val.len()
}

/// The list that suits `datatype`, as a flat tensor.
fn typed_values(datatype: DataType, proto: TensorProto) -> Result<Tensor, Error> {
    Ok(match datatype {
        DataType::Bool => Tensor::booleans(proto.bool_val),
        DataType::Bytes => StringsBuilder::from_iter(proto.string_val).finish(),
        DataType::Fp32 => Tensor::vector(proto.float_val),
        DataType::Fp64 => Tensor::vector(proto.double_val),
        DataType::Int64 => Tensor::vector(proto.int64_val),
        DataType::Uint32 => Tensor::vector(proto.uint32_val),
        DataType::Uint64 => Tensor::vector(proto.uint64_val),
        DataType::Fp16 | DataType::Bf16 => {
            let bits = integers(DataType::Uint16, proto.half_val, "half_val")?;
            Tensor::new(datatype, bits.shape().into(), bits.data().clone())?
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Uint8 | DataType::Uint16 => {
            integers(datatype, proto.int_val, "int_val")?
        }
    })
}

/// A named output, ready to be written as a map entry or a `NamedTensorProto`, which look alike on the wire.
///
/// Values always go in the typed lists, because clients read `float_val` and its kin directly.
pub struct Named<'a> {
    name: &'a str,
    head: TensorProto,
    /// A list that is sent from where it lies, and its field's number.
    packed: Option<(u32, &'a Bytes)>,
    tensor_length: usize,
}

impl<'a> Named<'a> {
    const NAME: u32 = 1;
    const TENSOR: u32 = 2;

    pub fn new(name: &'a str, tensor: &'a Tensor) -> Self {
        fn widened<T: Number + Into<i32>>(values: &[T]) -> Vec<i32> {
            values.iter().map(|&value| value.into()).collect()
        }
        let (dtype, tensor_shape) = (dtype(tensor.datatype()).into(), Some(shape(Some(tensor.shape()))));
        let mut head = TensorProto { dtype, tensor_shape, ..TensorProto::default() };
        let mut packed = None;
        match tensor.datatype() {
            _ if tensor.is_empty() => {}
            DataType::Fp32 => packed = Some((FLOAT_VAL, tensor.data())),
            DataType::Fp64 => packed = Some((DOUBLE_VAL, tensor.data())),
            DataType::Bool => packed = Some((BOOL_VAL, tensor.data())),
            DataType::Bytes => {
                head.string_val = tensor.strings().map(|it| tensor.data().slice_ref(it)).collect()
            }
            DataType::Fp16 | DataType::Bf16 => {
                head.half_val = widened::<u16>(bytemuck::cast_slice(tensor.data()))
            }
            DataType::Int8 => head.int_val = widened::<i8>(tensor.values()),
            DataType::Int16 => head.int_val = widened::<i16>(tensor.values()),
            DataType::Uint8 => head.int_val = widened::<u8>(tensor.values()),
            DataType::Uint16 => head.int_val = widened::<u16>(tensor.values()),
            DataType::Int32 => head.int_val = tensor.values().to_vec(),
            DataType::Int64 => head.int64_val = tensor.values().to_vec(),
            DataType::Uint32 => head.uint32_val = tensor.values().to_vec(),
            DataType::Uint64 => head.uint64_val = tensor.values().to_vec(),
        }
        let list_length = packed.map_or(0, |(number, data)| MessageWriter::field_length(number, data.len()));
        Self { name, tensor_length: head.encoded_len() + list_length, head, packed }
    }

    /// Roughly the memory that converting `tensor` one value at a time takes, if that is needed.
    pub fn work(tensor: &Tensor) -> usize {
        match tensor.datatype() {
            DataType::Fp32 | DataType::Fp64 | DataType::Bool => 0,
            DataType::Bytes => tensor.data().len() + tensor.len() * size_of::<Bytes>(),
            _ => tensor.len() * 2 * size_of::<i64>(),
        }
    }

    pub fn length(&self) -> usize {
        MessageWriter::field_length(Self::NAME, self.name.len())
            + MessageWriter::field_length(Self::TENSOR, self.tensor_length)
    }

    /// Writes it as field `number` of the enclosing message.
    pub fn write(&self, writer: &mut MessageWriter, number: u32) {
        writer.open_field(number, self.length());
        writer.text_field(Self::NAME, self.name);
        writer.open_field(Self::TENSOR, self.tensor_length);
        writer.fields(&self.head);
        if let Some((number, data)) = self.packed {
            writer.bytes_field(number, data);
        }
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::tensorflow::serving::SessionRunResponse;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn read(dtype: Dtype, dimensions: &[i64], values: TensorProto) -> Result<Tensor, Error> {
        Abridged::read(TensorProto {
            dtype: dtype.into(),
            tensor_shape: Some(shape(Some(dimensions))),
            ..values
        })?
        .complete()
    }

    #[test]
    fn a_short_list_repeats_its_last_value_and_an_empty_one_is_zeros() {
        let floats = TensorProto { float_val: vec![1.0, 2.0], ..TensorProto::default() };
        assert_eq!(read(Dtype::DtFloat, &[2, 2], floats).unwrap().values::<f32>(), [1.0, 2.0, 2.0, 2.0]);
        assert_eq!(read(Dtype::DtInt64, &[2], TensorProto::default()).unwrap().values::<i64>(), [0, 0]);
        let strings = TensorProto { string_val: vec!["a".into(), "bc".into()], ..TensorProto::default() };
        assert_eq!(
            Vec::from_iter(read(Dtype::DtString, &[3], strings).unwrap().strings()),
            [&b"a"[..], b"bc", b"bc"]
        );
        assert_eq!(
            Vec::from_iter(read(Dtype::DtString, &[], TensorProto::default()).unwrap().strings()),
            [b""]
        );
    }

    #[test]
    fn values_in_the_wrong_list_are_not_taken_for_zeros() {
        let doubles = TensorProto { double_val: vec![1.0], ..TensorProto::default() };
        assert!(read(Dtype::DtFloat, &[1], doubles).unwrap_err().message.contains("not for DT_FLOAT"));
    }

    proptest! {
        #![proptest_config(crate::tensor::seeded())]

        #[test]
        fn what_is_written_reads_back(
            datatype in proptest::sample::select(&DataType::ALL[..]),
            dimensions in vec(0..4i64, 0..4),
            noise in vec(any::<u8>(), 27 * 8),
        ) {
            let (count, shape) = (element_count(&dimensions).unwrap(), Shape::from(dimensions));
            let tensor = match (datatype, datatype.width()) {
                (DataType::Bool, _) => Tensor::booleans(noise[..count].iter().map(|byte| byte % 2 == 0)).reshaped(shape),
                (_, Some(width)) => Tensor::new(datatype, shape, noise[..count * width].to_vec().into()),
                (_, None) => StringsBuilder::from_iter(noise.chunks(3).take(count)).finish().reshaped(shape),
            }.unwrap();
            let named = Named::new("y", &tensor);
            let length = MessageWriter::field_length(1, named.length());
            let mut writer = MessageWriter::new(length).unwrap();
            named.write(&mut writer, 1);
            let message = writer.finish().concat().split_off(5);
            prop_assert_eq!(message.len(), length);
            let written = SessionRunResponse::decode(&message[..]).unwrap().tensor.remove(0).tensor.unwrap();
            prop_assert_eq!(Abridged::read(written).unwrap().complete().unwrap(), tensor.clone());
        }
    }
}
