import static com.fasterxml.jackson.core.json.JsonWriteFeature.ESCAPE_NON_ASCII;

import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/** Runs Debezium's engine with settings written NAME=VALUE, and prints each event in three formats as a line of JSON. */
public class Events {
    static final AvroData AVRO = new AvroData(100);

    public static void main(String[] settings) {
        var properties = new Properties();
        for (String setting : settings) {
            String[] parts = setting.split("=", 2);
            properties.setProperty(parts[0], parts[1]);
        }
        DebeziumEngine.create(Connect.class).using(properties).using(Events::ended).notifying(Events::print).build().run();
    }

    static void ended(boolean succeeded, String message, Throwable cause) {
        new IllegalStateException(message, cause).printStackTrace();
    }

    static void print(ChangeEvent<SourceRecord, SourceRecord> event) {
        SourceRecord record = event.value();
        try {
            var line = Map.of(
                "topic", record.topic(),
                "key", formats(record.keySchema(), record.key()),
                "value", formats(record.valueSchema(), record.value()));
            System.out.println(new ObjectMapper().writer().with(ESCAPE_NON_ASCII).writeValueAsString(line));
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }

    /** Bytes are printed in base 64. */
    static Map<String, Object> formats(Schema schema, Object value) throws IOException {
        var formats = new HashMap<String, Object>();
        if (value == null) {
            return formats;
        }
        for (boolean withSchemas : new boolean[] {true, false}) {
            try (var json = new JsonConverter()) {
                json.configure(Map.of("schemas.enable", withSchemas), false);
                formats.put(withSchemas ? "json" : "bare", json.fromConnectData("", schema, value));
            }
        }
        var written = AVRO.fromConnectSchema(schema);
        var bytes = new ByteArrayOutputStream();
        new GenericDatumWriter<Object>(written).write(AVRO.fromConnectData(schema, value), EncoderFactory.get().directBinaryEncoder(bytes, null));
        formats.put("avro", bytes.toByteArray());
        formats.put("avro_schema", written.toString());
        return formats;
    }
}
