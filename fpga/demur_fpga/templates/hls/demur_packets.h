// Moves the N values of a row between an array and a stream of one or more packets.
#ifndef DEMUR_PACKETS_H_
#define DEMUR_PACKETS_H_

#include "demur_kernels.h"

namespace demur_streams {

template <int N, class packet_T, class stream_T>
void read(stream_T &stream, typename packet_T::value_type row[N]) {
    #pragma HLS INLINE
    for (int start = 0; start < N; start += packet_T::size) {
        const packet_T packet = stream.read();
        DEMUR_UNROLL
        for (unsigned i = 0; i < packet_T::size; i++) {
            row[start + i] = packet[i];
        }
    }
}

template <int N, class packet_T, class stream_T>
void write(const typename packet_T::value_type row[N], stream_T &stream) {
    #pragma HLS INLINE
    for (int start = 0; start < N; start += packet_T::size) {
        packet_T packet;
        DEMUR_UNROLL
        for (unsigned i = 0; i < packet_T::size; i++) {
            packet[i] = row[start + i];
        }
        stream.write(packet);
    }
}

} // namespace demur_streams

#endif
