<?xml version="1.0"?>
<!-- A double pendulum as drawn. The machine that was "built" from it is hidden_pendulum.py. -->
<robot name="pendulum">
  <link name="world"/>
  <joint name="shoulder" type="continuous">
    <parent link="world"/>
    <child link="upper"/>
    <origin xyz="0 0 0.8"/>
    <axis xyz="1 0 0"/>
    <limit effort="5" velocity="25"/>
    <dynamics damping="0.002" friction="0.03"/>
  </joint>
  <link name="upper">
    <inertial>
      <origin xyz="0 0 -0.17"/>
      <mass value="0.6"/>
      <inertia ixx="0.004" iyy="0.004" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.11"/>
      <geometry><box size="0.02 0.03 0.22"/></geometry>
    </visual>
  </link>
  <joint name="elbow" type="continuous">
    <parent link="upper"/>
    <child link="lower"/>
    <origin xyz="0 0 -0.22"/>
    <axis xyz="1 0 0"/>
    <limit effort="5" velocity="25"/>
    <dynamics damping="0.002" friction="0.03"/>
  </joint>
  <link name="lower">
    <inertial>
      <origin xyz="0 0 -0.26"/>
      <mass value="0.5"/>
      <inertia ixx="0.005" iyy="0.005" izz="0.0003" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.16"/>
      <geometry><box size="0.02 0.03 0.32"/></geometry>
    </visual>
  </link>
</robot>
