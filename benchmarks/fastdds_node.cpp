// One joint behind a forward command controller, on Fast DDS, which is ROS 2's default middleware.
// It has ROS 2's names, ros2_control's QoS, and no type information, as up to Jazzy. See peers.py.
#include <chrono>
#include <fastcdr/Cdr.h>
#include <fastdds/dds/domain/DomainParticipant.hpp>
#include <fastdds/dds/domain/DomainParticipantFactory.hpp>
#include <fastdds/dds/publisher/DataWriter.hpp>
#include <fastdds/dds/publisher/Publisher.hpp>
#include <fastdds/dds/subscriber/DataReader.hpp>
#include <fastdds/dds/subscriber/SampleInfo.hpp>
#include <fastdds/dds/subscriber/Subscriber.hpp>
#include <fastdds/rtps/transport/UDPv4TransportDescriptor.h>
#include <thread>

using namespace eprosima::fastdds::dds;
using eprosima::fastcdr::Cdr;
using eprosima::fastrtps::rtps::SerializedPayload_t;
using Numbers = std::vector<double>;

// It writes a JointState with these positions, and reads the data of a Float64MultiArray.
struct Type : TopicDataType {
    explicit Type(const char *name) {
        setName(name);
        m_typeSize = 1024;
        m_isGetKeyDefined = false;
        auto_fill_type_object(false);
        auto_fill_type_information(false);
    }
    bool serialize(void *positions, SerializedPayload_t *payload) override {
        eprosima::fastcdr::FastBuffer buffer((char *)payload->data, payload->max_size);
        Cdr cdr(buffer, Cdr::DEFAULT_ENDIAN, Cdr::DDS_CDR);
        int64_t now = std::chrono::system_clock::now().time_since_epoch().count();
        cdr.serialize_encapsulation();
        cdr << int32_t(now / 1000000000) << uint32_t(now % 1000000000) << std::string("base_link")
            << std::vector<std::string>{"servo"} << *(Numbers *)positions << Numbers() << Numbers();
        payload->length = cdr.getSerializedDataLength();
        return true;
    }
    bool deserialize(SerializedPayload_t *payload, void *data) override {
        eprosima::fastcdr::FastBuffer buffer((char *)payload->data, payload->length);
        Cdr cdr(buffer, Cdr::DEFAULT_ENDIAN, Cdr::DDS_CDR);
        uint32_t dimensions, offset;
        cdr.read_encapsulation();
        cdr >> dimensions >> offset >> *(Numbers *)data;
        return dimensions == 0;
    }
    std::function<uint32_t()> getSerializedSizeProvider(void *) override { return [] { return 1024; }; }
    void *createData() override { return new Numbers; }
    void deleteData(void *data) override { delete (Numbers *)data; }
    bool getKey(void *, InstanceHandle_t *, bool) override { return false; }
};

int main() {
    DomainParticipantQos qos;
    qos.transport().use_builtin_transports = false;
    qos.transport().user_transports.push_back(
        std::make_shared<eprosima::fastdds::rtps::UDPv4TransportDescriptor>());
    auto *node = DomainParticipantFactory::get_instance()->create_participant(1, qos);
    auto topic = [&](const char *name, const char *type) {
        TypeSupport(new Type(type)).register_type(node);
        return node->create_topic(name, type, TOPIC_QOS_DEFAULT);
    };
    auto *states = node->create_publisher(PUBLISHER_QOS_DEFAULT)->create_datawriter(
        topic("rt/joint_states", "sensor_msgs::msg::dds_::JointState_"), DATAWRITER_QOS_DEFAULT);
    auto *commands = node->create_subscriber(SUBSCRIBER_QOS_DEFAULT)->create_datareader(
        topic("rt/position_controller/commands", "std_msgs::msg::dds_::Float64MultiArray_"),
        DATAREADER_QOS_DEFAULT);
    Numbers position{0.1}, target{0.1};
    for (int tick = 0; tick < 6000; tick++) {
        SampleInfo info;
        commands->take_next_sample(&target, &info);
        position[0] += 0.1 * (target.at(0) - position[0]);
        states->write(&position);
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}
